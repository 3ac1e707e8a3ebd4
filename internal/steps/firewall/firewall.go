// Package firewall is the firewall section: inbound ports, opened in an iptables chain of our own.
package firewall

import (
	"context"
	"slices"

	"golang.org/x/sync/semaphore"

	"bootagent/internal/bootstrap"
	"bootagent/internal/retry"
)

const sectionName = "firewall"

// Firewall is the chain that the firewall entries and the health port of one config share.
type Firewall struct {
	// turn is a lock whose wait can be cancelled. It guards the other fields.
	turn *semaphore.Weighted
	// declared holds the rules of the steps that have run, by id.
	declared map[string][]rule
	// planned is what a dry run has made of each table so far.
	planned map[table]listing
}

// New returns the Firewall for one config.
func New() *Firewall {
	return &Firewall{turn: semaphore.NewWeighted(1), declared: map[string][]rule{}, planned: map[table]listing{}}
}

// Section returns the firewall section.
func (f *Firewall) Section() bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name:  sectionName,
		Doc:   "Inbound ports to open in the host's firewall, for IPv4 and IPv6. It never closes what others have opened.",
		Prune: f.prune,
	}, func(_ string, spec Spec) bootstrap.Step { return &step{Spec: spec, firewall: f} })
}

type step struct {
	Spec
	firewall *Firewall
}

func (*step) Links(links *bootstrap.Links) {
	links.Follows(bootstrap.Packages) // iptables may be among them.
}

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) error {
	if err := s.firewall.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.firewall.turn.Release(1)
	s.firewall.declared[task.ID] = s.rules()
	siblings := task.Siblings()
	all, err := s.firewall.record(task, func(id string) bool {
		return id == healthID || slices.ContainsFunc(siblings, func(name string) bool { return id == sectionName+"."+name })
	})
	if err != nil {
		return err
	}
	filters, err := s.firewall.converge(ctx, task, all)
	if err == nil && !filters && len(s.From) > 0 {
		task.Log.Warn("from keeps nobody out here, since this host's firewall accepts all traffic")
	}
	return err
}

// prune closes the ports of steps that did not run, being gone from the config or skipped.
func (f *Firewall) prune(ctx context.Context, task *bootstrap.Task, _ []string) error {
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.turn.Release(1)
	isDeclared := func(id string) bool { _, ok := f.declared[id]; return ok }
	ids, err := task.Run.Names(recordKind)
	if err != nil || !slices.ContainsFunc(ids, func(id string) bool { return !isDeclared(id) }) {
		return err
	}
	all, err := f.record(task, isDeclared)
	if err == nil {
		_, err = f.converge(ctx, task, all)
	}
	return err
}

// converge brings our chain in every table to these rules, and reports whether any table filters.
func (f *Firewall) converge(ctx context.Context, task *bootstrap.Task, all ruleSet) (filters bool, err error) {
	tables, err := findTables()
	if err != nil {
		return false, err
	}
	for _, t := range tables {
		err := task.Await(ctx, "the xtables lock", func() error {
			current, err := f.look(ctx, t)
			if err != nil && t.isSpare && !retry.IsTransient(err) {
				return nil // The kernel lacks that backend.
			} else if err != nil {
				return err
			}
			filters = filters || current.filters()
			lines := all.lines(t, current.filters())
			if current.is(lines) {
				return nil
			}
			summary, script := current.summary(lines)+" in "+t.program, current.script(lines)
			if task.DryRun {
				f.planned[t] = current.with(lines)
			}
			return task.Change(summary, func() error { return t.restore(ctx, script) })
		})
		if err != nil {
			return false, err
		}
	}
	return filters, nil
}

func (f *Firewall) look(ctx context.Context, t table) (listing, error) {
	if planned, ok := f.planned[t]; ok {
		return planned, nil
	}
	return t.list(ctx)
}
