package ledger

import "github.com/sluice/sluice/watchdog"

// A Message is what the entry of a send or a receive says of it. In a receive, a negative From or Tag is a wildcard.
type Message struct {
	From, To, Tag int
	Bytes         int64
	Site          Site
}

// SetMessage completes the Info of a send or a receive. It uses the fields of a copy, so that it allocates nothing and
// other entries do not grow.
func (i *Info) SetMessage(m Message) {
	i.Src.Rank, i.Dst.Rank = int32(max(m.From, watchdog.Any)), int32(m.To)
	i.Shape = [4]int64{m.Bytes, int64(max(m.Tag, watchdog.Any)), int64(m.Site)}
}

func (k Kind) isMessage() bool { return k == Send || k == Receive }

func (i *Info) describeMessage(op *watchdog.Operation) {
	op.Message = &watchdog.Message{From: int(i.Src.Rank), To: int(i.Dst.Rank), Bytes: i.Shape[0], Tag: int(i.Shape[1])}
	op.Site = Site(i.Shape[2]).String()
}

// exchangesWith reports whether the entry is a send to, or a receive from, one of the ranks. ranks is indexed by rank.
func (i *Info) exchangesWith(ranks []bool) bool {
	return i.Kind == Send && ranks[i.Dst.Rank] || i.Kind == Receive && i.Src.Rank != watchdog.Any && ranks[i.Src.Rank]
}
