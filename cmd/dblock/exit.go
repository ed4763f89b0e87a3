package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
)

// The exit codes follow flock(1), sysexits.h, timeout(1) and the shell.
const (
	exitFailure     = 1
	exitHeld        = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitLost        = 75
	exitTimedOut    = 124
	exitCannotRun   = 126
	exitNoCommand   = 127
	// exitSignalBase is added to the number of the signal that has ended a process.
	exitSignalBase = 128
)

// An exitError ends the program with an exit code.
//
// It has no Unwrap method on purpose. Its code and its message are final, so no caller may take it for its cause.
type exitError struct {
	code int
	// cause is printed to standard error. If it is nil, nothing is printed.
	cause error
}

func (e exitError) Error() string { return fmt.Sprint("exit status ", e.code) }

func isExitError(err error) bool { return errors.As(err, new(exitError)) }

func usageErrorf(format string, args ...any) error {
	return exitError{code: exitUsage, cause: fmt.Errorf(format, args...)}
}

// withExitCode gives one of the library's errors its exit code. It returns nil, or an error that has a code, unchanged.
func withExitCode(err error) error {
	switch {
	case err == nil || isExitError(err):
		return err
	case errors.Is(err, dblock.ErrInvalid):
		return exitError{code: exitUsage, cause: err}
	case errors.Is(err, dblock.ErrNotFound), errors.Is(err, dblock.ErrHeld), errors.Is(err, dblock.ErrConflict):
		return exitError{code: exitFailure, cause: err}
	default:
		return exitError{code: exitUnavailable, cause: err}
	}
}

// signalExitCode returns the code that a shell gives a process which the signal has ended.
func signalExitCode(sig os.Signal) int {
	number, _ := sig.(syscall.Signal)
	return exitSignalBase + int(number)
}

// processExitCode returns a process's exit code as a shell gives it.
func processExitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return signalExitCode(status.Signal())
	}
	return status.ExitStatus()
}

// reportError prints why cmd has failed, on one line, and returns the exit code.
func reportError(cmd *cobra.Command, err error) int {
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		// Every command gives its errors a code, so this one is from the parsing of flags and arguments.
		cause := fmt.Errorf("%s (see '%s --help')", hidePasswords(err.Error()), cmd.CommandPath())
		exit = exitError{code: exitUsage, cause: cause}
	}

	if exit.cause != nil {
		message := collapseSpaces(exit.cause.Error())
		printStderrf("%s", strings.TrimPrefix(message, "dblock: "))
	}
	return exit.code
}

var passwordPattern = regexp.MustCompile(`(?i)password\s*=|:.*@`)

// hidePasswords takes out of message each of the program's arguments that may have a password.
// Cobra quotes an argument that it does not expect, such as an address with no --url or no quotes.
func hidePasswords(message string) string {
	for _, arg := range os.Args[1:] {
		if passwordPattern.MatchString(arg) {
			message = strings.NewReplacer(strconv.Quote(arg), `"..."`, arg, "...").Replace(message)
		}
	}
	return message
}
