// Package fleet replaces a group of test hosts that are GitLab runners, as a rolling update does.
package fleet

import (
	"errors"
	"slices"
	"sync"

	"bootagent/test/standin/aws"
	"bootagent/test/standin/gitlab"
)

// A Census compares GitLab's runners with the VMs that are alive.
type Census struct {
	// Created counts the runners that were ever made, and Runners those that GitLab holds now.
	Created, Runners int
	// Orphans are the descriptions of runners that no live VM uses. Missing are the VMs whose runner GitLab lacks.
	Orphans, Missing []string
}

type group struct {
	aws      *aws.API
	gitlab   *gitlab.Server
	launched int
	live     []*vm // Oldest first.
}

// RollingUpdate launches size VMs and replaces them all, batch at a time. A batch of old VMs is
// powered off once its successors are ready.
func RollingUpdate(size, batch int) (_ Census, err error) {
	g := newGroup()
	defer func() { err = errors.Join(err, g.end(len(g.live), discard)) }()
	for left := size; left > 0; left -= batch {
		if err := g.launch(min(batch, left)); err != nil {
			return Census{}, err
		}
	}
	for left := size; left > 0; left -= batch {
		if err := g.launch(min(batch, left)); err != nil {
			return Census{}, err
		}
		if err := g.end(min(batch, left), powerOff); err != nil {
			return Census{}, err
		}
	}
	return g.census(), nil
}

func newGroup() *group {
	g := &group{aws: aws.NewAPI(), gitlab: gitlab.New()}
	g.aws.SetParameter(tokenParameter, gitlab.AccessToken)
	g.aws.LimitSSM(40)
	return g
}

func (g *group) launch(count int) error {
	for range count {
		g.launched++
		g.live = append(g.live, g.start(g.launched))
	}
	return each(g.live[len(g.live)-count:], (*vm).waitReady)
}

func (g *group) end(count int, how ending) error {
	oldest := g.live[:count]
	g.live = g.live[count:]
	return each(oldest, func(v *vm) error { return v.end(how) })
}

func each(vms []*vm, do func(*vm) error) error {
	errs := make([]error, len(vms))
	var all sync.WaitGroup
	for i, v := range vms {
		all.Go(func() { errs[i] = do(v) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (g *group) census() Census {
	runners := g.gitlab.Runners()
	census := Census{Created: g.gitlab.Requests("POST /user/runners"), Runners: len(runners)}
	for _, v := range g.live {
		if i := slices.IndexFunc(runners, v.uses); i >= 0 {
			runners = slices.Delete(runners, i, i+1)
		} else {
			census.Missing = append(census.Missing, v.id)
		}
	}
	for _, runner := range runners {
		census.Orphans = append(census.Orphans, runner.Description)
	}
	return census
}
