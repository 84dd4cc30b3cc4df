package monitor

import (
	"testing"
	"time"
)

func TestAStandstillIsNotJudgedAgainBeforeTheRanksHaveSeenItsVerdict(t *testing.T) {
	m := &Monitor{now: time.Minute}
	m.review.dossiers, m.court.unenforced = map[int]dossier{1: {Waiting: true}}, 1
	m.onEnforced()
	m.reviewStandstill()
	if m.court.inquiry != nil {
		t.Error("an inquiry began on what the ranks said before the verdict")
	}
	m.now += time.Second
	m.reviewStandstill()
	if m.court.inquiry == nil {
		t.Error("no inquiry began into a standstill that has outlasted the verdict")
	}
}
