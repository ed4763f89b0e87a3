package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The keeper is a second process of this program, which stands between dblock and the command. A killed dblock can do nothing,
// and its orphans can no longer be told from other processes. The keeper outlives it, adopts the command's orphans, and kills them all.
//
// The two share a socket. The keeper sends the command's process id, or the negative of the error that kept it from starting, and later
// its exit code. dblock sends one byte when it has finished with the command. If the socket closes without that byte, dblock has died.

// keeperWord is the first argument of a keeper. It is followed by the socket's
// descriptor, whether the command gets its own process group, the command's path, and the command's arguments.
const keeperWord = "__keep"

// A child is a command that has been started under a keeper.
type child struct {
	process *os.Process
	keeper  *exec.Cmd
	socket  *os.File
	exited  atomic.Bool
}

// startChild starts cmd, whose own Process stays nil.
func startChild(cmd *exec.Cmd, ownGroup bool) (*child, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	adoptOrphans() // in case it is the keeper that is killed
	c, err := startKeeper(cmd, ownGroup)
	if err != nil {
		return nil, fmt.Errorf("starting the command's keeper: %s", err.Error()) // it must not pass for a command that was not found
	}
	pid, err := receiveNumber(c.socket)
	if err == nil && pid < 0 {
		err = &os.PathError{Op: "fork/exec", Path: cmd.Path, Err: syscall.Errno(-pid)}
	}
	if err == nil {
		c.process, err = os.FindProcess(pid)
	}
	if err != nil {
		_ = c.socket.Close()
		_ = c.keeper.Wait()
		return nil, err
	}
	return c, nil
}

func startKeeper(cmd *exec.Cmd, ownGroup bool) (*child, error) {
	// The keeper's end is inherited under its own number. ExtraFiles would make it 3, which the user may have opened for the command.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(ends[1]) }()
	unix.CloseOnExec(ends[0])
	socket := os.NewFile(uintptr(ends[0]), "keeper")

	self := "/proc/self/exe" // it works even if an upgrade has replaced the file
	if _, err := os.Stat(self); err != nil {
		self = os.Args[0]
	}
	args := append([]string{keeperWord, strconv.Itoa(ends[1]), strconv.FormatBool(ownGroup), cmd.Path}, cmd.Args...)
	keeper := exec.CommandContext(context.Background(), self, args...)
	keeper.Args[0] = "lock-keeper" // so that killing dblock by name spares it
	keeper.Stdin, keeper.Stdout, keeper.Stderr = cmd.Stdin, cmd.Stdout, cmd.Stderr
	keeper.Env = cmd.Env
	if err := keeper.Start(); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return &child{keeper: keeper, socket: socket}, nil
}

// wait returns the command's exit code.
func (c *child) wait() int {
	defer c.exited.Store(true)
	code, err := receiveNumber(c.socket)
	if err != nil {
		// The keeper has been killed, and the command with it. The lock is about to be released, so the rest must go too.
		killAll(c.descendants)
		return signalCode(syscall.SIGKILL)
	}
	return code
}

// descendants returns the live processes below this one, apart from the keeper.
func (c *child) descendants() []int { return descendantsExcept(c.keeper.Process.Pid) }

// alive reports whether the command or any of its descendants is left.
func (c *child) alive() bool { return !c.exited.Load() || len(c.descendants()) > 0 }

// close lets the keeper go, and leaves alone whatever the command has left in the background.
func (c *child) close() {
	_, _ = c.socket.Write([]byte{0}) // it fails only if the keeper has gone already
	_ = c.socket.Close()
	_ = c.keeper.Wait()
}

func sendNumber(socket *os.File, n int) {
	_ = binary.Write(socket, binary.NativeEndian, int32(n)) // if dblock has gone, the keeper's read shows that
}

func receiveNumber(socket *os.File) (int, error) {
	var n int32
	err := binary.Read(socket, binary.NativeEndian, &n)
	return int(n), err
}

// runAsKeeper does a keeper's work and returns true, if that is what this process was started for.
func runAsKeeper(args []string) bool {
	if len(args) < 5 || args[0] != keeperWord {
		return false
	}
	descriptor, err := strconv.Atoi(args[1])
	if err != nil {
		return false
	}
	unix.CloseOnExec(descriptor)
	keep(os.NewFile(uintptr(descriptor), "dblock"), args[2] == "true", args[3], args[4:])
	return true
}

func keep(socket *os.File, ownGroup bool, path string, argv []string) {
	runtime.LockOSThread() // the command dies with the thread that started it
	adoptOrphans()
	// dblock passes signals to the command itself. They are caught here, not ignored, since the command would inherit that.
	for _, sig := range forwarded {
		if !signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	command, err := syscall.ForkExec(path, argv, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: ownGroup, Pdeathsig: syscall.SIGKILL},
	})
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		sendNumber(socket, -int(max(errno, 1)))
		return
	}
	// The command has inherited the terminal and the group. The keeper leaves them, so that a signal to dblock's whole group spares it.
	_, _ = unix.Setsid()
	sendNumber(socket, command)

	childless := make(chan struct{})
	go func() {
		defer close(childless)
		reapChildren(command, socket)
	}()
	if n, _ := socket.Read(make([]byte, 1)); n == 1 {
		return
	}

	if ownGroup {
		_ = syscall.Kill(-command, syscall.SIGKILL) // this much needs no /proc
	}
	// A search can miss a process that is being born. The time is bounded because one that belongs to another user cannot be killed.
	for giveUp := time.After(10 * time.Second); ; {
		killAll(func() []int { return descendantsExcept(0) })
		select {
		case <-childless:
			return
		case <-giveUp:
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// reapChildren waits for the command and for each orphan until none is left, and sends the command's exit code.
func reapChildren(command int, socket *os.File) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return
		case pid == command:
			sendNumber(socket, exitCode(status))
			command = 0 // an orphan may come to have the same id
		}
	}
}
