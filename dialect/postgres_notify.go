package dialect

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/dblock/dblock/internal/storage"
)

// Any session on a database can listen, so a notification has nothing that depends on a lock's name.
// It is a space, and then the marks of the claims that have left: "0 #123 #456".
//
// Earlier releases share the channel. They take a space that no hexadecimal name follows to mean all of its lines.

func (b postgresClaims) channel() string { return b.Channel("wake") }

// announcement returns the notification for releases of users' locks. A key row's slot is AnyMark.
func announcement(releases []storage.Release) string {
	payload := fmt.Append(nil, storage.Locks)
	for _, release := range releases {
		payload = fmt.Appendf(payload, " #%d", release.Slot)
	}
	return string(payload)
}

func (b postgresClaims) Listen(ctx context.Context, wake func(storage.Mark)) error {
	return b.DB.Listen(ctx, b.channel(), func(payload string) {
		_, marks, _ := strings.Cut(payload, " #")
		for text := range strings.SplitSeq(marks, " #") {
			mark, _ := strconv.ParseInt(text, 10, 64) // a notification with no mark gives AnyMark
			wake(storage.Mark(mark))
		}
	})
}
