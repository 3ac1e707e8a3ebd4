package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud"
	"bootagent/internal/host/systemd"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// Doctor examines one machine, once.
type Doctor struct {
	Cloud    *cloud.Cloud
	Systemd  *systemd.Client
	Web      *web.Client
	Redactor *secrets.Redactor
	// Dirs are the agent's own, which it must be able to write to.
	Dirs []string
	// Timeout bounds each check.
	Timeout time.Duration
	// BootNeedsHelp is set if the status shows a failure, whose cause no check may see.
	BootNeedsHelp bool

	graph *bootstrap.Graph
	skew  atomic.Pointer[skew]
}

// Examine checks what a config needs, given the report of a dry run of it.
func (d *Doctor) Examine(ctx context.Context, graph *bootstrap.Graph, dryRun bootstrap.Report) Report {
	d.graph = graph
	outlines := graph.Outlines()
	own := &Checks{doctor: d}
	own.writable(d.Dirs)
	visits := []visit{{Checks: own}}
	for _, outline := range outlines {
		if outline.IsSkipped {
			continue
		}
		checks := &Checks{doctor: d, IsRendered: outline.IsRendered}
		checks.writable(outline.Makes)
		if patient, ok := outline.Step.(Patient); ok {
			patient.Checks(checks)
		}
		visits = append(visits, visit{Checks: checks, Outline: outline})
	}
	results := d.run(ctx, visits)
	// Last, since it goes by the dates that the other checks were told.
	if slices.ContainsFunc(outlines, func(o bootstrap.Outline) bool { return o.UsesNetwork }) || d.skew.Load() != nil {
		results = append(results, d.clock())
	}
	return d.report(slices.Concat([]Result{{Subject: "config", State: OK, Found: "valid"}}, stepResults(outlines, dryRun, results), results))
}

// ExamineWithoutConfig checks what any config needs, and what may have kept this one from being read.
func (d *Doctor) ExamineWithoutConfig(ctx context.Context, why error) Report {
	checks := &Checks{doctor: d}
	if d.Cloud.Provider != cloud.None {
		checks.Cloud()
	}
	checks.writable(d.Dirs)
	broken := Result{Subject: "config", State: Failed, Found: why.Error(), Next: "fix that, and run bootagent doctor again: what the config needs was not checked"}
	return d.report(slices.Concat([]Result{broken}, d.run(ctx, []visit{{Checks: checks}}), []Result{d.clock()}))
}

// visit is a step and its checks.
type visit struct {
	*Checks
	bootstrap.Outline
}

// run makes all checks at once, and each subject's only once.
func (d *Doctor) run(ctx context.Context, visits []visit) []Result {
	var checks []check
	askers := map[string][]bootstrap.Outline{}
	for _, v := range visits {
		for _, c := range v.list {
			if askers[c.subject] == nil {
				checks = append(checks, c)
			}
			askers[c.subject] = append(askers[c.subject], v.Outline)
		}
	}
	results := make([]Result, len(checks))
	var looks sync.WaitGroup
	for i, c := range checks {
		looks.Go(func() { results[i] = d.judge(ctx, c, askers[c.subject]) })
	}
	looks.Wait()
	return results
}

func (d *Doctor) judge(ctx context.Context, c check, askers []bootstrap.Outline) Result {
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	result := Result{Subject: c.subject, State: OK}
	isRequired, isExcused := false, true
	for _, asker := range askers {
		if asker.ID != "" && !slices.Contains(result.Steps, asker.ID) {
			result.Steps = append(result.Steps, asker.ID)
		}
		isRequired, isExcused = isRequired || !asker.IsOptional, isExcused && len(asker.ChangesBefore) > 0
	}
	found, err := c.look(ctx)
	if result.Found = found; err == nil {
		return result
	}
	result.State, result.Found, result.Next = Failed, err.Error(), c.next
	if _, isWarning := errors.AsType[warning](err); isWarning || !isRequired {
		result.State = Warned
	} else if isExcused && bootstrap.IsAbsence(err) {
		result.State = Warned
		result.Next = fmt.Sprintf("%s may bring it; if not, %s", strings.Join(askers[0].ChangesBefore, " or "), cmp.Or(c.next, "provide it"))
	}
	return result
}
