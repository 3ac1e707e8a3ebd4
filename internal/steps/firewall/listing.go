package firewall

import (
	"cmp"
	"slices"
	"strings"
)

const (
	chain = "BOOTAGENT-INPUT"
	jump  = "INPUT -j " + chain
)

// listing is a filter table as `iptables -S` prints it.
type listing struct {
	policy string
	// chains holds each chain's lines. Ours is present, if empty, when it exists.
	chains map[string][]string
}

func parseListing(text string) listing {
	l := listing{policy: "ACCEPT", chains: map[string][]string{}}
	// Releases differ in how they print a protocol.
	spelling := strings.NewReplacer(" -p icmpv6 ", " -p ipv6-icmp ", " -p 58 ", " -p ipv6-icmp ", " -p 1 ", " -p icmp ", " -p 6 ", " -p tcp ", " -p 17 ", " -p udp ")
	for line := range strings.Lines(text) {
		switch words := strings.Fields(line); {
		case len(words) == 3 && words[0] == "-P" && words[1] == "INPUT":
			l.policy = words[2]
		case len(words) == 2 && words[0] == "-N":
			l.chains[words[1]] = nil
		case len(words) > 1 && words[0] == "-A":
			l.chains[words[1]] = append(l.chains[words[1]], spelling.Replace(strings.Join(words, " ")))
		}
	}
	return l
}

// filters reports whether anything can turn away an inbound packet.
func (l listing) filters() bool {
	return l.policy != "ACCEPT" || l.refuses("INPUT", map[string]bool{})
}

func (l listing) refuses(name string, seen map[string]bool) bool {
	if seen[name] {
		return false
	}
	seen[name] = true
	return slices.ContainsFunc(l.chains[name], func(line string) bool {
		target := cmp.Or(option(line, "-j"), option(line, "-g"))
		return target == "DROP" || target == "REJECT" || l.refuses(target, seen)
	})
}

func (l listing) jumps() (count int) {
	for _, line := range l.chains["INPUT"] {
		if line == "-A "+jump {
			count++
		}
	}
	return count
}

// isReached is true if INPUT jumps to our chain once, and not behind a rule that refuses everything.
// Others' narrower rules, such as a ban, may stay ahead of it.
func (l listing) isReached() bool {
	first := slices.IndexFunc(l.chains["INPUT"], func(line string) bool {
		return line == "-A "+jump || line == "-A INPUT -j DROP" || strings.HasPrefix(line, "-A INPUT -j REJECT")
	})
	return l.jumps() == 1 && l.chains["INPUT"][first] == "-A "+jump
}

// is reports whether our chain holds exactly these lines. With none, it must not exist.
func (l listing) is(lines []string) bool {
	ours, exists := l.chains[chain]
	if len(lines) == 0 {
		return !exists
	}
	return slices.Equal(ours, lines) && l.isReached()
}

// script is the input for `iptables-restore --noflush` that makes it so, in one transaction.
func (l listing) script(lines []string) string {
	script := append([]string{"*filter", ":" + chain + " - [0:0]"}, lines...) // Naming a chain empties it.
	if len(lines) == 0 || !l.isReached() {
		script = append(script, slices.Repeat([]string{"-D " + jump}, l.jumps())...)
		if len(lines) == 0 {
			script = append(script, "-X "+chain)
		} else {
			script = append(script, "-I "+jump)
		}
	}
	return strings.Join(script, "\n") + "\nCOMMIT\n"
}

// summary words the change from this listing to the lines.
func (l listing) summary(lines []string) string {
	var parts []string
	missing := func(verb string, these, from []string) {
		var words []string
		for _, line := range these {
			if !slices.Contains(from, line) {
				words = append(words, describe(line))
			}
		}
		if len(words) > 0 {
			parts = append(parts, verb+" "+strings.Join(words, ", "))
		}
	}
	missing("open", lines, l.chains[chain])
	missing("close", l.chains[chain], lines)
	return cmp.Or(strings.Join(parts, " and "), "repair the chain "+chain)
}

// with returns the listing as it would be after the script, for a plan.
func (l listing) with(lines []string) listing {
	input := slices.DeleteFunc(slices.Clone(l.chains["INPUT"]), func(line string) bool { return line == "-A "+jump })
	delete(l.chains, chain)
	if len(lines) > 0 {
		l.chains[chain], input = lines, slices.Insert(input, 0, "-A "+jump)
	}
	l.chains["INPUT"] = input
	return l
}
