//go:build !linux

package harness

import (
	"net/netip"
	"syscall"
)

func newNamespaceAttributes() *syscall.SysProcAttr { return nil }

func configureNamespaces() error { return nil }

// AssignPrefix is supported only on Linux.
func AssignPrefix(netip.Prefix) { CheckError(CheckIsolation()) }

// AppendHosts is supported only on Linux.
func (r *Harness) AppendHosts(string) { CheckError(CheckIsolation()) }

// MountTmpfs is supported only on Linux.
func (r *Harness) MountTmpfs(_, _ string) string {
	CheckError(CheckIsolation())
	return ""
}

// MountHostPath is supported only on Linux.
func (r *Harness) MountHostPath(string) (hostPath, mountPath string) {
	CheckError(CheckIsolation())
	return "", ""
}
