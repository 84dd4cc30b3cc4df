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
	// present reports whether the launcher's variables are set. They may be inherited from an outer launcher.
	present func(environ) bool
	// variables are the names whose values together distinguish one rank from every other rank of any job.
	variables []string
	// size is the variable that holds the number of ranks, if there is one.
	size string
	// setByScripts is true if scripts often set these variables, either as copies of another launcher's or for a
	// library that needs them even in a single process. Such variables count only if they describe several ranks, and
	// no real launcher's variables do.
	setByScripts bool
	join         func(context.Context, environ) (Job, error)
}

// launcherKinds lists the launchers in the order in which they usually nest, the innermost first.
var launcherKinds = []*launcherKind{
	ownLauncher, torchrunLauncher, pmixLauncher, pmiLauncher, pmiPortLauncher, slurmLauncher,
	closedPMILauncher, fluxLauncher, palsLauncher, pmiVariables, torchVariables,
}

// Launched reports whether a launcher started this process as a rank. It also returns true for an incomplete
// environment, so that the caller goes on to [Detect], which explains what is missing.
func Launched(getenv func(string) string) bool { return recognize(getenv) != nil }

// Detect returns this process's rank and job. A process that no launcher started is a job of one rank.
func Detect(ctx context.Context, getenv func(string) string) (Job, error) {
	if kind := recognize(getenv); kind != nil {
		return kind.join(ctx, getenv)
	}
	return singleton(""), nil
}

// recognize returns the innermost launcher, or nil if the process is not a rank. The variables of several may
// be set, because a launcher that runs inside another passes on the outer one's variables.
func recognize(getenv environ) *launcherKind {
	if isSetByHand(getenv) {
		return ownLauncher
	}
	kinds := slices.DeleteFunc(slices.Clone(launcherKinds), func(k *launcherKind) bool { return !k.present(getenv) })
	startedSeveral := func(k *launcherKind) bool {
		return !k.setByScripts && !k.startedOne(getenv) && !isSlurmShell(k, getenv)
	}
	realLauncherFound := slices.ContainsFunc(kinds, startedSeveral)
	kinds = slices.DeleteFunc(kinds, func(k *launcherKind) bool { return k.setByScripts && (realLauncherFound || k.startedOne(getenv)) })
	if len(kinds) == 0 {
		return nil
	}
	// A process inherits its variables, so the innermost launcher is the one whose variables the fewest ancestor
	// processes share. There is a tie if a daemon started the ranks and set all the variables at once. A job of several
	// ranks then wins over a job of one.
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

// ancestorsSharing returns the nearest ancestors that have the same values for the variables as this process.
// They are the processes, such as wrapper scripts, between this one and the launcher that set the variables.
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

func anyOf(names ...string) func(environ) bool {
	return func(getenv environ) bool {
		return slices.ContainsFunc(names, func(name string) bool { return getenv(name) != "" })
	}
}

// singleton returns a job of one rank.
func singleton(origin string) Job {
	job := InProcess(1, 1)[0]
	job.Origin = origin
	return job
}
