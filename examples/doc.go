// Package examples has one use of dblock in each file, with checked output.
// Run them with "go test -v ./examples".
package examples
