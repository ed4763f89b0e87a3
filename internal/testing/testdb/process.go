package testdb

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// A Process is a server program with a folder and a loopback port of its own.
// On Linux it dies with the program that started it.
type Process struct {
	Dir, Port, Address string

	program string
	args    []string
	ready   func() error
	cmd     *exec.Cmd
	exited  chan struct{}
}

// NewProcess reserves the folder and picks the port.
func NewProcess() (*Process, error) {
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "dblock-server-")
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(address)
	return &Process{Dir: dir, Port: port, Address: address}, giveToServerUser(dir)
}

// issued has the addresses that FreeAddress has returned. A server may bind one late, or only now and then.
var issued sync.Map

// FreeAddress returns a loopback address that nothing listens on. Its port is
// below the ephemeral range, so no client takes it while a server restarts.
func FreeAddress() (string, error) {
	var err error
	for range 100 {
		address := "127.0.0.1:" + strconv.Itoa(12000+rand.IntN(20000))
		if _, taken := issued.LoadOrStore(address, true); taken {
			err = fmt.Errorf("%s has already been issued", address)
			continue
		}
		var listener net.Listener
		listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", address)
		if err == nil {
			return address, listener.Close()
		}
	}
	return "", err
}

func (p *Process) command(program string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir = p.Dir
	cmd.SysProcAttr = serverAttributes()
	return cmd
}

// Run runs a set-up program to its end.
func (p *Process) Run(program string, args ...string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if out, err := p.command(program, args).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}

// Serve starts the server, and waits until ready returns nil.
func (p *Process) Serve(ready func() error, program string, args ...string) error {
	p.ready = ready
	p.program = program
	p.args = args
	return p.Restart()
}

// Restart starts the server again after it has ended.
func (p *Process) Restart() error {
	log, err := os.Create(filepath.Join(p.Dir, "log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := p.command(p.program, p.args)
	exited := make(chan struct{})
	started := make(chan error)
	cmd.Stdout = log
	cmd.Stderr = log
	go func() {
		defer close(exited)
		runtime.LockOSThread() // the server dies with the thread that started it
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()

	if err := <-started; err != nil {
		return err
	}
	p.cmd = cmd
	p.exited = exited
	return p.awaitReady()
}

// awaitReady polls the server until it answers, has exited, or has had two minutes.
func (p *Process) awaitReady() error {
	deadline := time.Now().Add(2 * time.Minute)
	for {
		err := p.ready()
		if err == nil {
			return nil
		}
		if p.Exited() || time.Now().After(deadline) {
			return fmt.Errorf("%s did not start: %w\n%s", p.program, err, p.log())
		}
		time.Sleep(25 * time.Millisecond)
	}
}

// log returns what the server has printed since it last started.
func (p *Process) log() string {
	text, err := os.ReadFile(filepath.Join(p.Dir, "log"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Exited reports whether the server has ended, by itself or by Kill.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Kill ends the server with no chance to save anything.
func (p *Process) Kill() {
	if p.cmd == nil {
		return
	}
	// On SIGQUIT Postgres takes its children with it, and recovers as from a crash.
	quit := filepath.Base(p.program) == "postgres" && p.cmd.Process.Signal(syscall.SIGQUIT) == nil
	if !quit {
		_ = p.cmd.Process.Kill()
	}
	<-p.exited
	p.cmd = nil
}

// Terminate asks the server to shut down in good order, and waits until it has.
func (p *Process) Terminate() {
	if p.cmd.Process.Signal(syscall.SIGTERM) == nil {
		<-p.exited
	}
	p.Kill()
}

// Close ends the server and removes its folder.
func (p *Process) Close() {
	p.Kill()
	_ = os.RemoveAll(p.Dir)
}
