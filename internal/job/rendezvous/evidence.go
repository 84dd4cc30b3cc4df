package rendezvous

import (
	"bytes"
	"slices"
)

const (
	// maxEvidenceBytes is several times the largest report, which has four ranks' stacks.
	maxEvidenceBytes = 4 << 20
	// keptJobs bounds the launcher's memory under a script that runs one job after another.
	keptJobs = 64
)

// Evidence is what a rank has said of the first verdict of a job. The launcher does not read it.
type Evidence struct {
	Job  string
	Body []byte
}

// SendEvidence gives `sluice run` a verdict for its history. Other launchers are told nothing.
func (j *Job) SendEvidence(id string, encode func() []byte) {
	c, ok := j.Launcher.(*client)
	if !ok {
		return
	}
	if frame := slices.Concat([]byte(id), []byte{'\n'}, encode()); len(frame) <= maxEvidenceBytes {
		c.tell(kindEvidence, frame)
	}
}

// recordEvidence keeps the first that comes for each job, since later verdicts often follow from it.
func (s *Server) recordEvidence(frame []byte) {
	job, body, _ := bytes.Cut(frame, []byte{'\n'})
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(s.report.Evidence, func(e Evidence) bool { return e.Job == string(job) }) {
		return
	}
	s.report.Evidence = append(s.report.Evidence, Evidence{Job: string(job), Body: body})
	s.report.Evidence = s.report.Evidence[max(len(s.report.Evidence)-keptJobs, 0):]
}
