package rendezvous

import (
	"bytes"
	"slices"
)

const (
	// maxEvidenceBytes is several times the largest report, which has four ranks' stacks.
	maxEvidenceBytes = 4 << 20
	// keptJobs bounds the launcher's memory when each rank is a script that runs one job after another.
	keptJobs = 64
)

// Evidence is a rank's encoded report of a job's first verdict. The launcher passes it on without decoding it.
type Evidence struct {
	Job  string
	Body []byte
}

// SendEvidence sends a verdict to `sluice run`, for the history of jobs. It does nothing under other launchers.
func (j *Job) SendEvidence(id string, encode func() []byte) {
	c, ok := j.Launcher.(*client)
	if !ok {
		return
	}
	if frame := slices.Concat([]byte(id), []byte{'\n'}, encode()); len(frame) <= maxEvidenceBytes {
		c.notify(kindEvidence, frame)
	}
}

// recordEvidence keeps only the first evidence for each job, since later verdicts are often consequences of the
// first.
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
