package dialect

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/dblock/dblock/internal/storage"
)

// Any session on a database can listen, so a notification has nothing that depends on a lock's name.
// Its payload is the number of a storage.Space, and then the marks of the claims that have left: "0 #123 #456".
//
// Earlier releases share the channel. They expect a hexadecimal name after the
// number, and when they find none, they read all of their wait queues in that space.

func (db postgresClaims) channel() string { return db.Channel("wake") }

// announcement returns the notification for releases of users' locks. A key row's mark is not
// known here, and its slot, which is 0, serves as AnyMark.
func announcement(releases []storage.Release) string {
	payload := fmt.Append(nil, storage.Locks)
	for _, release := range releases {
		payload = fmt.Appendf(payload, " #%d", release.Slot)
	}
	return string(payload)
}

func (db postgresClaims) Listen(ctx context.Context, wake func(storage.Mark)) error {
	return db.DB.Listen(ctx, db.channel(), func(payload string) {
		_, marks, _ := strings.Cut(payload, " #")
		for text := range strings.SplitSeq(marks, " #") {
			mark, _ := strconv.ParseInt(text, 10, 64) // a notification with no mark gives AnyMark
			wake(storage.Mark(mark))
		}
	})
}
