package main

import (
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The keeper is a second process of this program, which stands between dblock and the command.
//
// If dblock is killed, nothing renews the lock, so the command and its descendants must not go on. A killed dblock can do
// nothing about that, and its orphans can no longer be told from other processes. The keeper outlives dblock, adopts the
// command's orphans, and kills them all.
//
// dblock and the keeper share a socket, which carries three messages:
//
//  1. The keeper sends the command's process id, or the negative of the errno that kept the command from starting.
//  2. The keeper sends the command's exit code.
//  3. dblock sends one byte when it has finished with the command. If the socket closes without that byte, dblock has died.

const (
	// keeperMarker is the first argument of a keeper.
	keeperMarker = "__keep"
	// killTimeout bounds the keeper's killing, because a process that belongs to another user cannot be killed.
	killTimeout = 10 * time.Second
	// killInterval is the time between the keeper's searches for processes to kill.
	killInterval = 20 * time.Millisecond
)

// A keeper is the state of the keeper's process.
type keeper struct {
	socket *os.File
	childOptions
	// path and argv are the command's.
	path string
	argv []string
}

// keeperArgs returns the arguments of a keeper that is to start cmd. parseKeeperArgs reads them.
func keeperArgs(socketDescriptor int, cmd *exec.Cmd, opts childOptions) []string {
	args := []string{keeperMarker, strconv.Itoa(socketDescriptor), strconv.FormatBool(opts.ownGroup), cmd.Path}
	return append(args, cmd.Args...)
}

// parseKeeperArgs returns false if args are not a keeper's.
func parseKeeperArgs(args []string) (keeper, bool) {
	if len(args) < 5 || args[0] != keeperMarker {
		return keeper{}, false
	}
	socketDescriptor, err := strconv.Atoi(args[1])
	if err != nil {
		return keeper{}, false
	}

	unix.CloseOnExec(socketDescriptor) // The command must not inherit the socket.
	return keeper{
		socket:       os.NewFile(uintptr(socketDescriptor), "dblock"),
		childOptions: childOptions{ownGroup: args[2] == "true"},
		path:         args[3],
		argv:         args[4:],
	}, true
}

// runAsKeeper does a keeper's work and returns true, if that is what this process was started for.
func runAsKeeper(args []string) bool {
	k, ok := parseKeeperArgs(args)
	if ok {
		k.run()
	}
	return ok
}

func (k keeper) run() {
	runtime.LockOSThread() // Pdeathsig kills the command when the thread that started it ends.
	adoptOrphans()
	// dblock passes signals to the command itself, so the keeper drops them.
	// They are caught rather than ignored, because the command would inherit the ignoring.
	notifyUnlessIgnored(make(chan os.Signal, 1))

	commandPID, err := k.startCommand()
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		sendNumber(k.socket, -int(max(errno, 1)))
		return
	}
	// The command has inherited the terminal and the process group.
	// The keeper now leaves both, so that a signal to dblock's whole group spares it.
	_, _ = unix.Setsid()
	sendNumber(k.socket, commandPID)

	noChildren := make(chan struct{})
	go func() {
		defer close(noChildren)
		k.reapChildren(commandPID)
	}()

	received, _ := k.socket.Read(make([]byte, 1))
	dblockHasDied := received == 0
	if dblockHasDied {
		k.killDescendants(commandPID, noChildren)
	}
}

// startCommand returns the command's process id.
func (k keeper) startCommand() (int, error) {
	return syscall.ForkExec(k.path, k.argv, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: k.ownGroup, Pdeathsig: syscall.SIGKILL},
	})
}

// reapChildren waits for the command and for each orphan until none is left, and sends the command's exit code.
func (k keeper) reapChildren(commandPID int) {
	exitCodeSent := false
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if err != nil {
			return
		}

		// Once the command has exited, an orphan may come to have the same id.
		if pid == commandPID && !exitCodeSent {
			sendNumber(k.socket, processExitCode(status))
			exitCodeSent = true
		}
	}
}

// killDescendants kills every process below the keeper. A search can miss a process that
// is just being started, so the keeper searches again and again until noChildren is closed.
func (k keeper) killDescendants(commandPID int, noChildren <-chan struct{}) {
	if k.ownGroup {
		_ = syscall.Kill(-commandPID, syscall.SIGKILL) // This much works even without /proc.
	}

	timeout := time.After(killTimeout)
	for {
		killAll(liveDescendants)
		select {
		case <-noChildren:
			return
		case <-timeout:
			return
		case <-time.After(killInterval):
		}
	}
}

func sendNumber(socket *os.File, number int) {
	_ = binary.Write(socket, binary.NativeEndian, int32(number)) // If dblock has gone, the keeper's own read shows that.
}

func receiveNumber(socket *os.File) (int, error) {
	var number int32
	err := binary.Read(socket, binary.NativeEndian, &number)
	return int(number), err
}
