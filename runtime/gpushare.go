package runtime

import (
	"hash/fnv"
	"slices"

	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/job/flags"
)

// A gpuRequest is the part of a card that decides which GPUs a rank gets.
type gpuRequest struct {
	// visible has a hash of the UUID of each GPU that the rank sees, by ordinal. Every rank
	// holds every card, so they must be small.
	visible []uint64
	// gpus and gpuIDs are its -ll:gpu, which is negative by default, and its -ll:gpu_ids.
	gpus   int
	gpuIDs []int
}

func requestGPUs(s *flags.Settings, driver *device.Driver) gpuRequest {
	q := gpuRequest{gpus: s.GPUs, gpuIDs: s.GPUIDs}
	for _, uuid := range driver.UUIDs() {
		hash := fnv.New64a()
		hash.Write([]byte(uuid))
		q.visible = append(q.visible, hash.Sum64())
	}
	return q
}

// divideGPUs returns every rank's GPUs, by its own ordinals. All ranks get the same answer.
func (r roster) divideGPUs() [][]int {
	byMachine := map[string][]int{}
	for rank := range r.cards {
		if c := &r.cards[rank]; len(c.visible) > 0 {
			byMachine[c.machine] = append(byMachine[c.machine], rank)
		}
	}
	ordinals := make([][]int, len(r.cards))
	for _, ranks := range byMachine {
		var overlapping matching
		for _, rank := range ranks {
			own := &r.cards[rank].gpuRequest
			rivals := slices.DeleteFunc(slices.Clone(ranks), func(other int) bool { return !own.overlaps(&r.cards[other].gpuRequest) })
			if slices.ContainsFunc(rivals, func(other int) bool { return !slices.Equal(own.visible, r.cards[other].visible) }) {
				overlapping.ranks = append(overlapping.ranks, &matchedRank{gpuRequest: own, ordinals: &ordinals[rank]})
			} else {
				ordinals[rank] = own.evenShare(slices.Index(rivals, rank), len(rivals))
			}
		}
		overlapping.solve()
	}
	return ordinals
}

func (q *gpuRequest) overlaps(other *gpuRequest) bool {
	return slices.ContainsFunc(q.visible, func(id uint64) bool { return slices.Contains(other.visible, id) })
}

// evenShare returns the GPUs of one among ranks that all see the same ones. By default
// they get equally many, and share them only if there are too few.
func (q *gpuRequest) evenShare(index, ranks int) []int {
	if q.gpuIDs != nil {
		return q.gpuIDs
	}
	count := q.gpus
	if count < 0 {
		count = max(len(q.visible)/ranks, 1)
	}
	ordinals := make([]int, count)
	for i := range ordinals {
		ordinals[i] = (index*count + i) % len(q.visible)
	}
	return ordinals
}

// A matching divides GPUs among ranks that see some of the same ones, or see them in
// different orders. It is a bipartite matching, grown by augmenting paths.
type matching struct {
	ranks []*matchedRank
	// users has the ranks that have each GPU.
	users map[uint64][]*matchedRank
}

type matchedRank struct {
	*gpuRequest
	// ordinals is where its result goes.
	ordinals *[]int
}

func (r *matchedRank) lacksGPUs() bool { return len(*r.ordinals) < max(r.gpus, 1) && r.gpuIDs == nil }
func (r *matchedRank) takesAny() bool  { return r.gpus < 0 && r.gpuIDs == nil }

// solve gives each rank what it asks for, or one GPU, with as few ranks on a GPU as can be.
// The GPUs that are left then go in turn to the ranks that have asked for no number.
func (m *matching) solve() {
	m.users = map[uint64][]*matchedRank{}
	for _, r := range m.ranks {
		for _, ordinal := range r.gpuIDs {
			m.give(r, ordinal)
		}
	}
	for limit := 1; limit <= len(m.ranks); limit++ {
		m.deal((*matchedRank).lacksGPUs, limit)
	}
	m.deal((*matchedRank).takesAny, 1)
	for _, r := range m.ranks {
		if r.gpuIDs == nil {
			slices.Sort(*r.ordinals)
		}
	}
}

// deal goes round the ranks that want a GPU, until none can get one that has fewer users than limit.
func (m *matching) deal(wants func(*matchedRank) bool, limit int) {
	for dealt := true; dealt; {
		dealt = false
		for _, r := range m.ranks {
			if wants(r) && m.augment(r, limit, map[uint64]bool{}) {
				dealt = true
			}
		}
	}
}

// augment gives a rank one more GPU, the lowest ordinal with room. Failing that, it takes
// the place of a rank that can get another.
func (m *matching) augment(r *matchedRank, limit int, tried map[uint64]bool) bool {
	for ordinal, id := range r.visible {
		if len(m.users[id]) < limit && !slices.Contains(*r.ordinals, ordinal) {
			m.give(r, ordinal)
			return true
		}
	}
	for ordinal, id := range r.visible {
		if tried[id] || len(m.users[id]) > limit || slices.Contains(*r.ordinals, ordinal) {
			continue
		}
		tried[id] = true
		for _, user := range m.users[id] {
			if user.gpuIDs == nil && m.augment(user, limit, tried) {
				m.takeBack(user, id)
				m.give(r, ordinal)
				return true
			}
		}
	}
	return false
}

func (m *matching) give(r *matchedRank, ordinal int) {
	id := r.visible[ordinal]
	*r.ordinals, m.users[id] = append(*r.ordinals, ordinal), append(m.users[id], r)
}

func (m *matching) takeBack(r *matchedRank, id uint64) {
	*r.ordinals = slices.DeleteFunc(*r.ordinals, func(ordinal int) bool { return r.visible[ordinal] == id })
	m.users[id] = slices.DeleteFunc(m.users[id], func(user *matchedRank) bool { return user == r })
}
