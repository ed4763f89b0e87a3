package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// adoptOrphans makes this process the parent of any descendant whose own parent exits, so that liveDescendants still finds it.
func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // If this fails, orphans are still reached by their process group.
}

// liveDescendants returns the ids of the processes below this one, apart from zombies.
func liveDescendants() []int {
	children := childrenByParent()
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ { // The list grows as it is walked.
		parent := found[i]
		found = append(found, children[parent]...)
		delete(children, parent) // /proc is not read at one instant, so a reused id could otherwise make a cycle.
	}
	return found
}

// childrenByParent returns the ids of each process's live children, as /proc shows them.
func childrenByParent() map[int][]int {
	children := map[int][]int{}
	statFiles, _ := filepath.Glob("/proc/[0-9]*/stat") // The pattern is well formed.
	for _, statFile := range statFiles {
		if parent, ok := parentIfLive(statFile); ok {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(statFile)))
			children[parent] = append(children[parent], pid)
		}
	}
	return children
}

// parentIfLive returns the id of a process's parent. It returns false if the process has gone, or is a zombie.
func parentIfLive(statFile string) (int, bool) {
	content, _ := os.ReadFile(statFile) // If the process has gone, there are no fields.
	stat := string(content)

	// The file starts "pid (name) state parent", and the name may have spaces and parentheses of its own.
	afterName := stat[strings.LastIndexByte(stat, ')')+1:]
	fields := strings.Fields(afterName)
	if len(fields) < 2 || fields[0] == "Z" {
		return 0, false
	}
	parent, _ := strconv.Atoi(fields[1])
	return parent, true
}
