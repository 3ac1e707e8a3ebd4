package bootstrap

import (
	"path"
	"slices"
	"strings"
)

// maker is a step and one thing that it makes.
type maker struct {
	*node
	claim
}

// makers finds who makes a path or a name, without a scan of all steps.
type makers struct {
	byTarget map[string][]maker
	// sorted holds the makers of paths, so that those beneath a directory stand together.
	sorted []maker
	// pending holds those whose target is known only by its start.
	pending []maker
}

func indexMakers(nodes []*node) makers {
	index := makers{byTarget: map[string][]maker{}}
	for _, n := range nodes {
		for _, c := range n.claims {
			_, pending := c.knownStart()
			switch {
			case !c.verb.makes():
			// A skipped step makes nothing, but its bare mount point must still not be written to.
			case n.isSkipped() && (pending || c.verb != mounts):
			case pending:
				index.pending = append(index.pending, maker{n, c})
			default:
				index.byTarget[c.target] = append(index.byTarget[c.target], maker{n, c})
				if c.verb.makesPath() {
					index.sorted = append(index.sorted, maker{n, c})
				}
			}
		}
	}
	// Of two disks that take turns on one mount point, only the one in use counts.
	for target, all := range index.byTarget {
		if slices.ContainsFunc(all, func(m maker) bool { return m.verb == mounts && !m.isSkipped() }) {
			index.byTarget[target] = slices.DeleteFunc(all, func(m maker) bool { return m.isSkipped() })
		}
	}
	slices.SortStableFunc(index.sorted, func(a, b maker) int { return strings.Compare(a.target, b.target) })
	return index
}

// atOrAbove lists the makers of a path and of the directories that hold it.
func (x makers) atOrAbove(p string) []maker {
	found := slices.Clone(x.byTarget[p])
	for p != "/" {
		p = path.Dir(p)
		found = append(found, x.byTarget[p]...)
	}
	return found
}

// beneath lists the makers of paths inside dir. For /, which holds everything, it lists none.
func (x makers) beneath(dir string) []maker {
	prefix := dir + "/"
	start, _ := slices.BinarySearchFunc(x.sorted, prefix, func(m maker, p string) int { return strings.Compare(m.target, p) })
	end := start
	for end < len(x.sorted) && strings.HasPrefix(x.sorted[end].target, prefix) {
		end++
	}
	return x.sorted[start:end]
}

// mightMake reports whether a pending maker could turn out to be one that the claim waits for.
func (m maker) mightMake(c claim) bool {
	start, _ := m.knownStart()
	switch {
	case c.verb.usesName():
		return !m.verb.makesPath() && strings.HasPrefix(c.target, start)
	case !m.verb.makesPath(), c.verb.makes() && m.verb == writes:
		return false
	case (c.verb == readsTree || c.verb == watches) && strings.HasPrefix(start, c.target+"/"):
		return true
	}
	return strings.HasPrefix(c.target+"/", start)
}
