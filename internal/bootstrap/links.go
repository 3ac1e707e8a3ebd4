package bootstrap

import (
	"path"
	"strings"

	"bootagent/internal/config"
	"bootagent/internal/host/account"
)

// Name is something other than a path that one step provides and others need.
type Name string

// Names that several kinds of step share.
const (
	// Network is the proxy and the trusted CAs. Steps wait for it with UsesNetwork.
	Network Name = "network"
	// Packages is whatever programs, users and units the package manager installs.
	Packages Name = "packages"
	// SystemDisks are the disks mounted where packages put their files. Following it is the weakest
	// guess of all: it gives way to a disk that waits for a package.
	SystemDisks Name = "the disks that packages may write to"
	// Docker is the daemon, with its settings in force.
	Docker Name = "docker"
)

// Account names a user's name and number, which is all that owning a file takes.
func Account(name string) Name { return Name("account " + name) }

// User names an account with its groups and its home.
func User(name string) Name { return Name("user " + name) }

// Group names a group.
func Group(name string) Name { return Name("group " + name) }

// Package names a package that an entry lists.
func Package(name string) Name { return Name("package " + name) }

// Unit names a systemd unit, with its suffix.
func Unit(name string) Name { return Name("unit " + name) }

// Links collects what a step makes and uses. Empty paths are ignored, and so is a use of something
// that no step makes. Whoever makes a path also waits for those that make the directories above it.
type Links struct{ claims []claim }

type claim struct {
	verb   verb
	target string
}

type verb int

// The first four make a path. On the same path, a later one of them goes first.
const (
	writes verb = iota
	fills
	makesDirectory
	mounts
	provides
	owns
	reads
	readsTree
	watches
	needs
	needsUnlessNeeded
	follows
)

func (v verb) makesPath() bool { return v <= mounts }
func (v verb) usesName() bool  { return v >= needs }
func (v verb) makes() bool     { return v <= owns }

// Writes declares a file that is this step's alone.
func (l *Links) Writes(file config.Path) { l.path(writes, file) }

// Fills declares a directory into which the step puts files that cannot be listed beforehand.
func (l *Links) Fills(dir config.Path) { l.path(fills, dir) }

// MakesDirectory declares a directory whose existence, owner and mode the step settles.
func (l *Links) MakesDirectory(dir config.Path) { l.path(makesDirectory, dir) }

// Mounts declares a mount point. Nothing that uses a path beneath it runs unless this step succeeded.
func (l *Links) Mounts(dir config.Path) { l.path(mounts, dir) }

// Reads waits for the steps that make the path, or a directory above it.
func (l *Links) Reads(p config.Path) { l.path(reads, p) }

// ReadsTree is Reads, and also waits for what is made beneath the path, unless that is /.
func (l *Links) ReadsTree(p config.Path) { l.path(readsTree, p) }

// Watches is ReadsTree, and what is managed at the path or directly in it becomes one of Task.Inputs.
func (l *Links) Watches(p config.Path) { l.path(watches, p) }

// Provides declares a name. Several steps may provide one.
func (l *Links) Provides(name Name) { l.claims = append(l.claims, claim{provides, string(name)}) }

// Owns declares a name that no other step may own.
func (l *Links) Owns(name Name) { l.claims = append(l.claims, claim{owns, string(name)}) }

// Needs waits for every step that provides or owns the name, and is blocked if one fails.
func (l *Links) Needs(name Name) { l.claims = append(l.claims, claim{needs, string(name)}) }

// Follows is for what a step may or may not need. It waits as Needs does, except for a provider
// that waits for this step, and it goes on if the provider fails.
func (l *Links) Follows(name Name) { l.claims = append(l.claims, claim{follows, string(name)}) }

// UsesNetwork waits for the proxy and the CAs, unless they wait for this step, as for a password from a
// store. Their failure blocks the step, which would otherwise go round the proxy.
func (l *Links) UsesNetwork() { l.claims = append(l.claims, claim{needsUnlessNeeded, string(Network)}) }

// NeedsOwner waits for the user and group, which a users entry or a package may make.
func (l *Links) NeedsOwner(owner account.Owner) {
	user, group := owner.Split()
	isMade := func(name string) bool { return name != "root" && strings.Trim(name, "0123456789") != "" }
	if isMade(user) {
		l.Needs(Account(user))
		// A home may be on the very disk, or in the very directory, that the user is to own.
		l.claims = append(l.claims, claim{needsUnlessNeeded, string(User(user))})
	}
	if isMade(group) {
		l.Needs(Group(group))
	}
	if isMade(user) || isMade(group) {
		l.Follows(Packages)
	}
}

func (l *Links) path(verb verb, p config.Path) {
	target := string(p)
	if start, _, pending := strings.Cut(target, config.Unrendered); pending {
		l.claims = append(l.claims, claim{verb, start + config.Unrendered})
	} else if path.IsAbs(target) {
		l.claims = append(l.claims, claim{verb, path.Clean(target)})
	}
}

// knownStart returns the start of a target whose template has not rendered yet.
func (c claim) knownStart() (start string, pending bool) {
	start, _, pending = strings.Cut(c.target, config.Unrendered)
	return start, pending
}
