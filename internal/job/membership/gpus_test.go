package membership

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// sees returns the request of a rank with default flags. Each letter is a GPU.
func sees(letters string) GPURequest {
	q := GPURequest{gpus: -1}
	for _, letter := range letters {
		q.visible = append(q.visible, uint64(letter))
	}
	return q
}

func (q GPURequest) asking(count int) GPURequest {
	q.gpus = count
	return q
}

func (q GPURequest) naming(ids ...int) GPURequest {
	q.gpus, q.gpuIDs = len(ids), ids
	return q
}

// divided returns the letters of the GPUs that each rank of one host gets.
func divided(requests []GPURequest) []string {
	r, letters := Table{Members: make([]Member, len(requests))}, make([]string, len(requests))
	for rank, request := range requests {
		r.Members[rank].GPUs = request
	}
	for rank, ordinals := range r.DivideGPUs() {
		for _, ordinal := range ordinals {
			letters[rank] += string(rune(requests[rank].visible[ordinal]))
		}
	}
	return letters
}

func TestRanksShareOutTheGPUs(t *testing.T) {
	for _, c := range []struct {
		want     string
		requests []GPURequest
	}{
		{"ab,cd", []GPURequest{sees("abcde"), sees("abcde")}},
		{"a,b,a", []GPURequest{sees("ab"), sees("ab"), sees("ab")}},
		{"a,b", []GPURequest{sees("abcd").asking(1), sees("abcd").asking(1)}},
		{"ab,ca", []GPURequest{sees("abc").asking(2), sees("abc").asking(2)}},
		{",ab", []GPURequest{sees("").asking(0), sees("ab")}},
		{"a,c,b,d", []GPURequest{sees("ab"), sees("cd"), sees("ab"), sees("cd")}},
		{"ab,cd", []GPURequest{sees("abcd"), sees("cdab")}},
		{"b,c,a", []GPURequest{sees("ab"), sees("bc"), sees("a")}},
		{"cd,ba", []GPURequest{sees("abcd"), sees("ab").naming(1, 0)}},
		{"a,bcd", []GPURequest{sees("abc").asking(1), sees("bcd")}},
		{"ab,bc", []GPURequest{sees("ab").asking(2), sees("bc").asking(2)}},
	} {
		if got := strings.Join(divided(c.requests), ","); got != c.want {
			t.Errorf("%v got %s, want %s", c.requests, got, c.want)
		}
	}
}

// leastSharing tries every way to give each rank one GPU, and returns the fewest ranks that
// the busiest GPU can have.
func leastSharing(requests []GPURequest, users map[uint64]int) int {
	if len(requests) == 0 {
		return slices.Max(slices.Collect(maps.Values(users)))
	}
	var results []int
	for _, id := range requests[0].visible {
		users[id]++
		results = append(results, leastSharing(requests[1:], users))
		users[id]--
	}
	return slices.Min(results)
}

func TestOverlappingRanksShareNoMoreThanTheyMust(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		requests := make([]GPURequest, 2+random.IntN(5))
		for rank := range requests {
			gpus := []byte("abcde")
			random.Shuffle(len(gpus), func(a, b int) { gpus[a], gpus[b] = gpus[b], gpus[a] })
			requests[rank] = sees(string(gpus[:1+random.IntN(3)]))
		}
		got, users := divided(requests), map[uint64]int{}
		for _, id := range strings.Join(got, "") {
			users[uint64(id)]++
		}
		if slices.Contains(got, "") || slices.Max(slices.Collect(maps.Values(users))) != leastSharing(requests, map[uint64]int{}) {
			t.Errorf("seed %d: %v got %q", seed, requests, got)
		}
		for rank, q := range requests {
			// Ranks that see just the same get equally many, which may leave some over.
			twin := slices.ContainsFunc(slices.Delete(slices.Clone(requests), rank, rank+1), func(o GPURequest) bool { return slices.Equal(o.visible, q.visible) })
			if !twin && slices.ContainsFunc(q.visible, func(id uint64) bool { return users[id] == 0 }) {
				t.Errorf("seed %d: %v got %q, which leaves a GPU idle", seed, requests, got)
			}
		}
	}
}
