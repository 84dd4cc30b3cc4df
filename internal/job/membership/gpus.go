package membership

import (
	"hash/fnv"
	"slices"

	"github.com/sluice/sluice/internal/job/flags"
)

// A GPURequest is the part of a Member that decides which GPUs a rank gets.
type GPURequest struct {
	// visible has a hash of the UUID of each GPU that the rank sees, by ordinal.
	visible []uint64
	// gpus and gpuIDs are its -ll:gpu, which is negative by default, and its -ll:gpu_ids.
	gpus   int
	gpuIDs []int
}

// RequestGPUs returns the request of a rank that sees the GPUs with the given UUIDs.
func RequestGPUs(s *flags.Settings, uuids []string) GPURequest {
	q := GPURequest{gpus: s.GPUs, gpuIDs: s.GPUIDs}
	for _, uuid := range uuids {
		hash := fnv.New64a()
		hash.Write([]byte(uuid))
		q.visible = append(q.visible, hash.Sum64())
	}
	return q
}

// DivideGPUs returns every rank's GPUs, each as a CUDA ordinal in the process of that rank. All ranks get the same
// answer.
func (t Table) DivideGPUs() [][]int {
	byHost := map[string][]int{}
	for rank := range t.Members {
		if m := &t.Members[rank]; len(m.GPUs.visible) > 0 {
			byHost[m.BootID] = append(byHost[m.BootID], rank)
		}
	}
	ordinals := make([][]int, len(t.Members))
	for _, ranks := range byHost {
		var overlapping matching
		for _, rank := range ranks {
			own := &t.Members[rank].GPUs
			sharers := slices.DeleteFunc(slices.Clone(ranks), func(other int) bool { return !own.overlaps(&t.Members[other].GPUs) })
			if slices.ContainsFunc(sharers, func(other int) bool { return !slices.Equal(own.visible, t.Members[other].GPUs.visible) }) {
				overlapping.ranks = append(overlapping.ranks, &matchedRank{GPURequest: own, ordinals: &ordinals[rank]})
			} else {
				ordinals[rank] = own.evenShare(slices.Index(sharers, rank), len(sharers))
			}
		}
		overlapping.solve()
	}
	return ordinals
}

func (q *GPURequest) overlaps(other *GPURequest) bool {
	return slices.ContainsFunc(q.visible, func(id uint64) bool { return slices.Contains(other.visible, id) })
}

// evenShare divides GPUs among ranks that all see the same ones, and returns the share of the rank at index. By default
// the ranks get equally many, and share a GPU only if there are too few.
func (q *GPURequest) evenShare(index, ranks int) []int {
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
	// users maps the hash of a GPU's UUID to the ranks that have been given that GPU.
	users map[uint64][]*matchedRank
}

type matchedRank struct {
	*GPURequest
	// ordinals points to the rank's element in the result of DivideGPUs.
	ordinals *[]int
}

func (r *matchedRank) lacksGPUs() bool { return len(*r.ordinals) < max(r.gpus, 1) && r.gpuIDs == nil }
func (r *matchedRank) takesAny() bool  { return r.gpus < 0 && r.gpuIDs == nil }

// solve gives each rank what it asks for, or else one GPU, with as few ranks on each GPU as possible. The GPUs that are
// left then go in turn to the ranks that have set neither -ll:gpu nor -ll:gpu_ids.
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

// deal gives one GPU at a time to each rank that wants more, until none of them can get a GPU
// that has fewer users than limit.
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

// augment gives a rank one more GPU, the first that has fewer users than limit. If there is none, the rank takes the
// place of another rank that can move to a different GPU.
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
