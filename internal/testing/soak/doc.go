// Package soak runs worker processes against a database under faults, and checks what they saw.
// It has only tests, which need Linux. docs/soak.md says how to run them.
//
// A soak has four steps:
//
//  1. It compiles the program in the folder "worker" (build_test.go), and sets a database up (setup_test.go).
//  2. It runs four instances of that program (instance_test.go), and meanwhile inflicts faults on them, on their
//     connections and on the server (faults*_test.go). The workers report what they see as events.
//  3. It kills the workers, and has one more, with no faults, finish the work that they left. This is the drain.
//  4. It gives the events, and the rows that the work wrote, to the checker in package history.
//
// To show that the checker would notice a bug, breaks_test.go also soaks builds that have one put in on purpose.
// Those deliberate breaks are listed in edits_test.go.
package soak
