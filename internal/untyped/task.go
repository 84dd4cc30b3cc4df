package untyped

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/task"
)

// A Task is a task's name and types. Its Definition has no Run if only other ranks have the function.
type Task struct {
	task.Definition
	Argument, Result *Type
}

// SetTypes sets the task's types, and the signature that ranks compare.
func (t *Task) SetTypes(argument, result *Type) {
	t.Argument, t.Result = argument, result
	t.Signature = fmt.Sprintf("func(%s) %s", argument.Name, result.Name)
	t.Identify()
}

// Spawn submits a call of a task, whose Definition it sets.
func (r *Rank) Spawn(ctx context.Context, t *Task, call *task.Call, after []event.ID) event.ID {
	call.Definition = &t.Definition
	if t.Run == nil && call.Rank == r.Engine.Rank && call.Refusal == nil {
		own, err := task.Registered(&t.Definition, call.Rank)
		call.Definition, call.Refusal = cmp.Or(own, call.Definition), err
	}
	if t.Argument.HoldsUserEvents && r.inJob(call.Rank) {
		r.NoteSent(t.Argument, call.Argument, call.Rank)
	}
	return r.Tasks.Spawn(ctx, call, after)
}
