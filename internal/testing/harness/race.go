//go:build race

package harness

// sqliteSlowdown is by how much the largest loads shrink on SQLite. Its
// engine is Go code, which the race detector makes some twenty times slower.
// .ci/run runs those loads at full size, without the detector.
const sqliteSlowdown = 10
