package runtime

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestRanksDivideOnlyTheGPUsThatTheyBothSee(t *testing.T) {
	for want, visible := range map[string][][]int{
		"[00 01] [02 03] ": {{0, 1}, {2, 3}},
		"[00 01] [02] ":    {{0, 1}, {2, 1}},
		"[01] [00] ":       {{0, 1}, {0}},
	} {
		j, _ := gpuJobOf(t, spec{ranks: 2}, visible...)
		got := ""
		for _, rt := range j.ranks {
			var ends []string
			for _, info := range must(rt.GPUs()) {
				ends = append(ends, info.UUID[len(info.UUID)-2:])
			}
			got += fmt.Sprint(ends, " ")
		}
		if got != want {
			t.Errorf("ranks that see %v got the GPUs whose UUIDs end in %s, want %s", visible, got, want)
		}
	}
}

// sees returns the request of a rank with default flags. Each letter is a GPU.
func sees(letters string) gpuRequest {
	q := gpuRequest{gpus: -1}
	for _, letter := range letters {
		q.visible = append(q.visible, uint64(letter))
	}
	return q
}

func (q gpuRequest) asking(count int) gpuRequest {
	q.gpus = count
	return q
}

func (q gpuRequest) naming(ids ...int) gpuRequest {
	q.gpus, q.gpuIDs = len(ids), ids
	return q
}

// divided returns the letters of the GPUs that each rank of one machine gets.
func divided(requests []gpuRequest) []string {
	r, letters := roster{cards: make([]card, len(requests))}, make([]string, len(requests))
	for rank, request := range requests {
		r.cards[rank].gpuRequest = request
	}
	for rank, ordinals := range r.divideGPUs() {
		for _, ordinal := range ordinals {
			letters[rank] += string(rune(requests[rank].visible[ordinal]))
		}
	}
	return letters
}

func TestRanksShareOutTheGPUs(t *testing.T) {
	for _, c := range []struct {
		want     string
		requests []gpuRequest
	}{
		{"ab,cd", []gpuRequest{sees("abcde"), sees("abcde")}},
		{"a,b,a", []gpuRequest{sees("ab"), sees("ab"), sees("ab")}},
		{"a,b", []gpuRequest{sees("abcd").asking(1), sees("abcd").asking(1)}},
		{"ab,ca", []gpuRequest{sees("abc").asking(2), sees("abc").asking(2)}},
		{",ab", []gpuRequest{sees("").asking(0), sees("ab")}},
		{"a,c,b,d", []gpuRequest{sees("ab"), sees("cd"), sees("ab"), sees("cd")}},
		{"ab,cd", []gpuRequest{sees("abcd"), sees("cdab")}},
		{"b,c,a", []gpuRequest{sees("ab"), sees("bc"), sees("a")}},
		{"cd,ba", []gpuRequest{sees("abcd"), sees("ab").naming(1, 0)}},
		{"a,bcd", []gpuRequest{sees("abc").asking(1), sees("bcd")}},
		{"ab,bc", []gpuRequest{sees("ab").asking(2), sees("bc").asking(2)}},
	} {
		if got := strings.Join(divided(c.requests), ","); got != c.want {
			t.Errorf("%v got %s, want %s", c.requests, got, c.want)
		}
	}
}

// leastSharing tries every way to give each rank one GPU, and returns the fewest ranks that
// the busiest GPU can have.
func leastSharing(requests []gpuRequest, users map[uint64]int) int {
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
		requests := make([]gpuRequest, 2+random.IntN(5))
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
			twin := slices.ContainsFunc(slices.Delete(slices.Clone(requests), rank, rank+1), func(o gpuRequest) bool { return slices.Equal(o.visible, q.visible) })
			if !twin && slices.ContainsFunc(q.visible, func(id uint64) bool { return users[id] == 0 }) {
				t.Errorf("seed %d: %v got %q, which leaves a GPU idle", seed, requests, got)
			}
		}
	}
}
