package monitor

import (
	"testing"
	"time"
)

func TestAStandstillIsNotCheckedAgainBeforeTheRanksHaveSeenItsVerdict(t *testing.T) {
	m := &Monitor{now: time.Minute}
	m.coordinator.summaries = map[int]summary{1: {Waiting: true}}
	m.verdicts.unapplied = 1
	m.onApplied()
	m.checkStandstill()
	if m.inquiry != nil {
		t.Error("an inquiry began on what the ranks said before the verdict")
	}
	m.now += time.Second
	m.checkStandstill()
	if m.inquiry == nil {
		t.Error("no inquiry began into a standstill that has outlasted the verdict")
	}
}
