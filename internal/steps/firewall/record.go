package firewall

import (
	"maps"
	"slices"

	"bootagent/internal/bootstrap"
)

// The run directory lasts as long as the kernel's rules. It says which step wants which rule, so that
// two steps can share one, and a step can rewrite the chain while another has yet to run.
const recordKind = "firewall"

// ruleSet holds every step's rules, by id.
type ruleSet map[string][]rule

// record saves what the steps have declared, forgets the ids that are not to be kept, and returns the rest.
func (f *Firewall) record(task *bootstrap.Task, keep func(id string) bool) (ruleSet, error) {
	ids, err := task.Run.Names(recordKind)
	if err != nil {
		return nil, err
	}
	all := ruleSet{}
	for _, id := range ids {
		var rules []rule
		if keep(id) {
			_, err = task.Run.Load(recordKind, id, &rules)
			all[id] = rules
		} else if !task.DryRun {
			err = task.Run.Delete(recordKind, id)
		}
		if err != nil {
			return nil, err
		}
	}
	for id, rules := range f.declared {
		if !task.DryRun && !slices.Equal(all[id], rules) {
			if err := task.Run.Save(recordKind, id, rules); err != nil {
				return nil, err
			}
		}
		all[id] = rules
	}
	return all, nil
}

// lines is the content of our chain in one table: each rule once, the health port's first.
func (s ruleSet) lines(t table, filters bool) []string {
	var lines []string
	isWanted := filters
	for _, id := range append([]string{healthID}, slices.Sorted(maps.Keys(s))...) {
		for _, r := range s[id] {
			if r.Source.Addr().Is6() != t.isIPv6 {
				continue
			}
			// A table that accepts everything gets the entries, in case it stops doing so later.
			isWanted = isWanted || id != healthID && !t.isSpare
			if !slices.Contains(lines, r.line()) {
				lines = append(lines, r.line())
			}
		}
	}
	if !isWanted {
		return nil
	}
	return lines
}
