package examples_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/dblock/dblock"
)

// The partner's API allows three calls at once, from the whole fleet.
func Example_atMostThreeCalls() {
	f := newFleet("")
	defer f.close()
	ctx := context.Background()
	var calls []*dblock.Lock
	for _, store := range f.nodes {
		calls = append(calls, must(store.Acquire(ctx, "partner-api", dblock.Limit(3))))
	}
	_, err := f.nodes[0].TryAcquire(ctx, "partner-api", dblock.Limit(3))
	fmt.Println("a fourth has to wait:", errors.Is(err, dblock.ErrHeld))

	check(calls[1].Release(ctx))
	check(f.nodes[0].Do(ctx, "partner-api", func(context.Context, *dblock.Lock) error {
		fmt.Println("calls under way:", len(must(f.nodes[0].Holders(ctx, "partner-api"))))
		return nil
	}, dblock.Limit(3)))
	// Output:
	// a fourth has to wait: true
	// calls under way: 3
}
