//go:build linux

package soak

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// An instance is one copy of the application. It has one worker process at a time. Faults kill that process and start
// another, while the instance's proxies stay.
type instance struct {
	// faultMu is held during a fault, so that the instance suffers one at a time.
	faultMu sync.Mutex

	// database is the store's, as the instance reaches it. That is through proxy, if there is one.
	database testdb.Database
	proxy    *faults.Proxy
	// banks are the databases of the xa workload, as the instance reaches them through bankProxies.
	banks       []testdb.Database
	bankProxies []*faults.Proxy

	worker *workerProcess
}

// A workerProcess is one run of the program in the folder "worker".
type workerProcess struct {
	cmd   *exec.Cmd
	stdin io.Writer
	// stopped is closed when the worker has reported a graceful stop.
	stopped chan struct{}
	// exited is closed when the process has ended, and all of its reports have been recorded.
	exited chan struct{}
}

func (s *soak) workerCommand(database testdb.Database, banks []testdb.Database, args ...string) *exec.Cmd {
	var bankURLs []string
	for _, bank := range banks {
		bankURLs = append(bankURLs, bank.URL)
	}
	args = append(args,
		"-work", strings.Join(s.workloads, " "),
		"-engine", string(database.Engine),
		"-url", database.URL,
		"-banks", strings.Join(bankURLs, " "),
	)

	cmd := exec.CommandContext(s.t.Context(), s.program, args...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = testdb.ChildAttributes()
	return cmd
}

// nextWorkerSeed returns a seed that follows from the soak's, and that no other worker has had.
func (s *soak) nextWorkerSeed() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workersStarted++
	return *seed<<20 + s.workersStarted
}

// startWorker gives an instance a new process. It may be called from any goroutine, so it panics rather than use require.
func (s *soak) startWorker(in *instance) {
	cmd := s.workerCommand(in.database, in.banks, "-seed", fmt.Sprint(s.nextWorkerSeed()))
	stdin, _ := cmd.StdinPipe() // whatever fails these also fails Start
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		panic(err)
	}

	worker := &workerProcess{
		cmd:     cmd,
		stdin:   stdin,
		stopped: make(chan struct{}),
		exited:  make(chan struct{}),
	}
	in.worker = worker

	go func() {
		defer close(worker.exited)
		s.readReports(stdout, worker.stopped)
		assert.EqualError(s.t, cmd.Wait(), "signal: killed", "a worker ended by itself")
	}()
}

// killWorker ends the instance's process as a crash would, and waits for its last reports.
func (in *instance) killWorker() {
	_ = in.worker.cmd.Process.Kill()
	<-in.worker.exited
}

// order asks the instance's worker to inflict one of the faults of package protocol on itself.
func (in *instance) order(faultName string) {
	fmt.Fprintln(in.worker.stdin, faultName)
}

// resetProxies cuts every connection that the instance has through a proxy.
func (in *instance) resetProxies() {
	for _, proxy := range in.bankProxies {
		proxy.Reset()
	}
	if in.proxy != nil {
		in.proxy.Reset()
	}
}
