package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// adopt has the command die with this process, and has its orphans stay this process's descendants.
func adopt(attributes *syscall.SysProcAttr) {
	attributes.Pdeathsig = syscall.SIGKILL
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, orphans are still found by their group
}

// sentinel is the process id of the shell that arm started.
var sentinel int

// arm has a process group killed if this process is. The kernel does that for
// the command alone, and the steps of a script would carry on without a lock.
func arm(group int) (disarm func()) {
	cmd := exec.CommandContext(context.Background(), "/bin/sh", "-c", fmt.Sprint("read _ || kill -9 -", group))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return func() {}
	}
	sentinel = cmd.Process.Pid
	return func() {
		_, _ = fmt.Fprintln(pipe)
		_ = cmd.Wait()
	}
}

// descendants returns the live processes below this one.
func descendants() []int {
	children := map[int][]int{}
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		stat, _ := os.ReadFile(file) // it may have gone
		// The fields are: pid (name) state parent
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
		if len(fields) > 1 && fields[0] != "Z" && pid != sentinel {
			parent, _ := strconv.Atoi(fields[1])
			children[parent] = append(children[parent], pid)
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
		delete(children, found[i])
	}
	return found
}
