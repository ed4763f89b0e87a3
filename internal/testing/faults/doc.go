// Package faults disturbs the traffic between a test's stores and the test's own database.
//
// A Proxy works on the network, so it needs a server. A Tap wraps the driver, so it also works on SQLite, and it can tell
// statements apart and count them.
package faults
