package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A child is a command that has been started under a keeper. This is dblock's side of what keeper_linux.go describes.
type child struct {
	// process is the command's.
	process *os.Process
	keeper  *exec.Cmd
	socket  *os.File
	exited  atomic.Bool
}

// startChild has a keeper start cmd. cmd only describes the command, and its own Process stays nil.
func startChild(cmd *exec.Cmd, opts childOptions) (*child, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	adoptOrphans() // If it is the keeper that is killed, dblock must be able to find the command's descendants.
	c, err := startKeeper(cmd, opts)
	if err != nil {
		// The error is not wrapped, because it must not pass for a command that was not found.
		return nil, fmt.Errorf("starting the command's keeper: %s", err.Error())
	}

	c.process, err = receiveProcess(c.socket, cmd.Path)
	if err != nil {
		_ = c.socket.Close()
		_ = c.keeper.Wait()
		return nil, err
	}
	return c, nil
}

func startKeeper(cmd *exec.Cmd, opts childOptions) (*child, error) {
	// The keeper inherits its end under that end's own number.
	// ExtraFiles would make it 3, which the user may have opened for the command.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	ownEnd, keeperEnd := ends[0], ends[1]
	defer func() { _ = unix.Close(keeperEnd) }()
	unix.CloseOnExec(ownEnd)
	socket := os.NewFile(uintptr(ownEnd), "keeper")

	keeper := exec.CommandContext(context.Background(), ownExecutable(), keeperArgs(keeperEnd, cmd, opts)...)
	keeper.Args[0] = "lock-keeper" // Killing dblock by its name must spare the keeper.
	keeper.Stdin = cmd.Stdin
	keeper.Stdout = cmd.Stdout
	keeper.Stderr = cmd.Stderr
	keeper.Env = cmd.Env
	if err := keeper.Start(); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return &child{keeper: keeper, socket: socket}, nil
}

// ownExecutable returns a path to this program. The one in /proc works even if an upgrade has replaced the file.
func ownExecutable() string {
	const inProc = "/proc/self/exe"
	if _, err := os.Stat(inProc); err != nil {
		return os.Args[0]
	}
	return inProc
}

// receiveProcess reads the keeper's first message, which says whether the command at path has started.
func receiveProcess(socket *os.File, path string) (*os.Process, error) {
	pid, err := receiveNumber(socket)
	if err != nil {
		return nil, err
	}
	if pid < 0 {
		return nil, &os.PathError{Op: "fork/exec", Path: path, Err: syscall.Errno(-pid)}
	}
	return os.FindProcess(pid)
}

// wait returns the command's exit code.
func (c *child) wait() int {
	defer c.exited.Store(true)
	code, err := receiveNumber(c.socket)
	if err != nil {
		// The keeper has been killed, and the command with it. The lock is about to be released, so the rest must go too.
		killAll(c.descendants)
		return signalExitCode(syscall.SIGKILL)
	}
	return code
}

// descendants returns the live processes below dblock, apart from the keeper.
func (c *child) descendants() []int {
	return slices.DeleteFunc(liveDescendants(), func(pid int) bool { return pid == c.keeper.Process.Pid })
}

// alive reports whether the command or any of its descendants is left.
func (c *child) alive() bool { return !c.exited.Load() || len(c.descendants()) > 0 }

// close lets the keeper exit, and leaves alone whatever the command has left in the background.
func (c *child) close() {
	_, _ = c.socket.Write([]byte{0}) // The write fails only if the keeper has gone already.
	_ = c.socket.Close()
	_ = c.keeper.Wait()
}
