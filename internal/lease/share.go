package lease

import "context"

// Share makes the claim a shared one, in its place. The row only asks for less, so a waiter
// that has read the old terms waits too long at worst. [Lease.Terms] stay as they were asked for.
func (l *Lease) Share(ctx context.Context) error {
	share := func(ctx context.Context) error { return l.client.table.Share(ctx, l.Ref) }
	if _, err := l.client.sendWrite(ctx, l.Ref.Name, l.Terms.TTL, share); err != nil {
		return err
	}
	// The write cannot tell a repeat from a row that has gone. A renewal shows that the claim has held throughout.
	return l.Renew(ctx)
}
