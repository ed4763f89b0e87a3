package testdb

import (
	"os"
	"syscall"
)

// Postgres refuses to run as root, so root's servers run as nobody.
const nobody = 65534

func giveToServerUser(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobody, nobody)
}

func serverAttributes() *syscall.SysProcAttr {
	attributes := ChildAttributes()
	if os.Geteuid() == 0 {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return attributes
}

// ChildAttributes makes a child die with its parent, where the system can.
func ChildAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
