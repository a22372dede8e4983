//go:build !linux && !darwin

package sqlite

import "math"

func getUsableSpace(string) int64 { return math.MaxInt64 }
