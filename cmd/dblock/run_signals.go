package main

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// A signalRouter decides what the signals that dblock gets are for.
//
// While dblock waits for the lock, a goroutine takes the first signal and interrupts the wait.
// While the command runs, there is no such goroutine, and the command's supervisor reads the signals and passes them on.
// The router's methods must not be called concurrently.
type signalRouter struct {
	received chan os.Signal
	// interrupt ends the wait for the lock.
	interrupt context.CancelCauseFunc
	// stopWatcher ends the goroutine, and waits for it. It is nil while signals are for the command.
	stopWatcher func()
}

// catchSignals starts to catch the signals that are passed on to the command.
func catchSignals(interrupt context.CancelCauseFunc) *signalRouter {
	router := &signalRouter{received: make(chan os.Signal, 8), interrupt: interrupt}
	notifyUnlessIgnored(router.received)
	return router
}

// notifyUnlessIgnored sends forwardedSignals to the channel. A signal that the caller has ignored, as nohup does, stays ignored.
func notifyUnlessIgnored(received chan<- os.Signal) {
	for _, sig := range forwardedSignals {
		if !signal.Ignored(sig) {
			signal.Notify(received, sig)
		}
	}
}

// routeToWait has the next signal interrupt the wait for the lock.
func (s *signalRouter) routeToWait() {
	s.routeToCommand() // There must never be two goroutines.

	stop := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case sig := <-s.received:
			s.interrupt(exitError{code: signalExitCode(sig)})
		case <-stop:
		}
	})
	s.stopWatcher = func() {
		close(stop)
		watcher.Wait()
	}
}

// routeToCommand leaves further signals in the channel. When it returns, each earlier signal
// has either interrupted the wait or is still in the channel, so none is lost in between.
func (s *signalRouter) routeToCommand() {
	if s.stopWatcher != nil {
		s.stopWatcher()
		s.stopWatcher = nil
	}
}

// asksToStop reports whether a signal usually asks a process to stop.
func asksToStop(sig os.Signal) bool {
	return sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGINT
}
