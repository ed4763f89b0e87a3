//go:build !linux

package testdb

import "syscall"

func giveToServerUser(string) error { return nil }

func serverAttributes() *syscall.SysProcAttr { return nil }

// ChildAttributes makes a child die with its parent, where the system can.
func ChildAttributes() *syscall.SysProcAttr { return nil }
