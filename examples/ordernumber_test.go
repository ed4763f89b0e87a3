package examples_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dblock/dblock"
)

// nextOrderNumber needs no lock: a swap that loses a race is simply tried again.
func nextOrderNumber(ctx context.Context, store *dblock.Store, day string) (string, error) {
	record, err := store.Update(ctx, "orders:"+day, func(old dblock.Record) ([]byte, error) {
		if old.Version == 0 {
			return []byte("1"), nil
		}
		n, err := strconv.Atoi(string(old.Value))
		return []byte(strconv.Itoa(n + 1)), err
	}, dblock.KeepFor(7*24*time.Hour))
	return fmt.Sprintf("%s-%04s", day, record.Value), err
}

func Example_dailyOrderNumbers() {
	f := newFleet("")
	defer f.close()
	numbers := make([]string, 4)
	f.together(len(numbers), func(i int, store *dblock.Store) (err error) {
		numbers[i], err = nextOrderNumber(context.Background(), store, "20270101")
		return err
	})
	slices.Sort(numbers)
	fmt.Println(numbers)
	fmt.Println(must(nextOrderNumber(context.Background(), f.nodes[0], "20270102")))
	// Output:
	// [20270101-0001 20270101-0002 20270101-0003 20270101-0004]
	// 20270102-0001
}
