package rendezvous

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/base/proc"
)

// An environ looks a variable up, as os.Getenv does.
type environ = func(name string) string

// A launcherKind is one way in which a process can be started as a rank.
type launcherKind struct {
	// present reports whether its variables are set. They may be those of an outer launcher.
	present func(environ) bool
	// variables are those that tell one of its ranks from every other, of any job.
	variables []string
	// size is the variable that holds the number of ranks, if there is one.
	size string
	// imitated is set if scripts often set its variables: as copies of another launcher's, or for a
	// library that needs them in a single process too. So they count only if they name several
	// ranks, and no other launcher does.
	imitated bool
	join     func(context.Context, environ) (Job, error)
}

// launcherKinds are in the order in which they usually nest, the innermost first.
var launcherKinds = []*launcherKind{
	ownLauncher, torchrunLauncher, pmixLauncher, pmiLauncher, pmiPortLauncher, slurmLauncher,
	closedPMILauncher, fluxLauncher, palsLauncher, pmiVariables, torchVariables,
}

// Launched reports whether a launcher started this process as a rank. It is
// also true of an incomplete environment, so that [Detect] gets to explain it.
func Launched(getenv func(string) string) bool { return recognize(getenv) != nil }

// Detect finds this process's place in its job. A process that no launcher started is a
// job of one rank.
func Detect(ctx context.Context, getenv func(string) string) (Job, error) {
	if kind := recognize(getenv); kind != nil {
		return kind.join(ctx, getenv)
	}
	return alone(""), nil
}

// recognize picks the innermost launcher, since one that runs inside another passes the outer
// one's variables on. It returns nil if the process is not a rank.
func recognize(getenv environ) *launcherKind {
	if isSetByHand(getenv) {
		return ownLauncher
	}
	kinds := slices.DeleteFunc(slices.Clone(launcherKinds), func(k *launcherKind) bool { return !k.present(getenv) })
	startedSeveral := func(k *launcherKind) bool { return !k.imitated && !k.startedOne(getenv) && !isSlurmShell(k, getenv) }
	isCopy := slices.ContainsFunc(kinds, startedSeveral)
	kinds = slices.DeleteFunc(kinds, func(k *launcherKind) bool { return k.imitated && (isCopy || k.startedOne(getenv)) })
	if len(kinds) == 0 {
		return nil
	}
	// A launcher whose daemon starts the ranks hands them all the variables at once, so that the
	// ancestors do not show which is the inner. Then a job of one rank never hides a larger one.
	kind := slices.MinFunc(kinds, func(a, b *launcherKind) int {
		return cmp.Or(len(ancestorsSharing(a.variables, getenv))-len(ancestorsSharing(b.variables, getenv)),
			cmp.Compare(flagByte(a.startedOne(getenv)), flagByte(b.startedOne(getenv))))
	})
	if isSlurmShell(kind, getenv) {
		return nil
	}
	return kind
}

func (k *launcherKind) startedOne(getenv environ) bool { return k.size != "" && getenv(k.size) == "1" }

// ancestorsSharing returns the processes, such as wrapper scripts, between this one and the
// launcher that set some variables.
func ancestorsSharing(variables []string, getenv environ) (between []proc.Process) {
	for p := range proc.Ancestors {
		theirs := proc.Environment(p.PID)
		if slices.ContainsFunc(variables, func(name string) bool { return theirs(name) != getenv(name) }) {
			break
		}
		between = append(between, p)
	}
	return between
}

// anyOf returns a test of whether one of some variables is set.
func anyOf(names ...string) func(environ) bool {
	return func(getenv environ) bool {
		return slices.ContainsFunc(names, func(name string) bool { return getenv(name) != "" })
	}
}

func alone(origin string) Job {
	job := InProcess(1, 1)[0]
	job.Origin = origin
	return job
}
