//go:build linux || darwin

package sqlite

import (
	"math"
	"syscall"
)

// getUsableSpace returns the free bytes on the disk of directory, minus a margin for etcd, which shares that disk on a
// control-plane node.
func getUsableSpace(directory string) int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(directory, &disk) != nil {
		return math.MaxInt64 // the next write reports the error
	}
	blockSize := uint64(disk.Bsize)
	return int64(disk.Bavail*blockSize) - int64(min(disk.Blocks*blockSize/20, 512<<20))
}
