package harness

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

func newNamespaceAttributes() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL,
	}
	if os.Getuid() != 0 {
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}}
		attributes.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN}
	}
	return attributes
}

// configureNamespaces mounts a private /proc and brings up the loopback device.
func configureNamespaces() error {
	err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	if err == nil {
		err = unix.Mount("proc", "/proc", "proc", 0, "")
	}
	if os.Getuid() != 0 {
		err = nil // some containers deny these mounts to non-root users, and only kubelet tests need them
	}
	return errors.Join(err, configureInterface("lo", unix.SIOCSIFFLAGS, func(r *unix.Ifreq) error {
		r.SetUint16(unix.IFF_UP)
		return nil
	}))
}

func configureInterface(device string, request uint, initRequest func(*unix.Ifreq) error) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	r, err := unix.NewIfreq(device)
	if err == nil {
		err = initRequest(r)
	}
	if err == nil {
		err = unix.IoctlIfreq(socket, request, r)
	}
	return err
}

var lastAlias atomic.Int32

// AssignPrefix assigns all addresses in prefix to this namespace's loopback device.
func AssignPrefix(prefix netip.Prefix) {
	CheckError(CheckIsolation())
	alias := fmt.Sprint("lo:", lastAlias.Add(1))
	mask := ^uint32(0) << (32 - prefix.Bits())
	CheckError(configureInterface(alias, unix.SIOCSIFADDR, func(r *unix.Ifreq) error {
		return r.SetInet4Addr(prefix.Addr().AsSlice())
	}))
	CheckError(configureInterface(alias, unix.SIOCSIFNETMASK, func(r *unix.Ifreq) error {
		return r.SetInet4Addr([]byte{byte(mask >> 24), byte(mask >> 16), byte(mask >> 8), byte(mask)})
	}))
}

// AppendHosts appends lines to /etc/hosts in this mount namespace.
func (r *Harness) AppendHosts(lines string) {
	CheckError(CheckIsolation())
	CheckError(unix.Mount(r.WriteFile("hosts", string(Must(os.ReadFile("/etc/hosts")))+"\n"+lines), "/etc/hosts", "",
		unix.MS_BIND, ""))
	r.AddCleanup(func() { _ = unix.Unmount("/etc/hosts", unix.MNT_DETACH) })
}

// MountTmpfs mounts a tmpfs of this size, such as 16m, for disk-full tests, and returns its path.
func (r *Harness) MountTmpfs(name, size string) string {
	CheckError(CheckIsolation())
	path := r.Path(name)
	CheckError(os.MkdirAll(path, 0o700))
	CheckError(unix.Mount("none", path, "tmpfs", 0, "size="+size))
	r.AddCleanup(func() { _ = unix.Unmount(path, unix.MNT_DETACH) })
	return path
}

// MountHostPath bind-mounts a new directory, like a pod's hostPath volume, and returns the source and the target.
func (r *Harness) MountHostPath(name string) (hostPath, mountPath string) {
	CheckError(CheckIsolation())
	hostPath = r.Path(name)
	mountPath = r.Path(name + "-mounted")
	CheckError(errors.Join(os.Mkdir(hostPath, 0o700), os.Mkdir(mountPath, 0o700)))
	CheckError(unix.Mount(hostPath, mountPath, "", unix.MS_BIND, ""))
	r.AddCleanup(func() { _ = unix.Unmount(mountPath, unix.MNT_DETACH) })
	return hostPath, mountPath
}
