package bootstrap

import (
	"context"
	"reflect"
	"time"

	"bootagent/internal/config"
)

// DefaultTimeout bounds a step whose section and entry set no other.
const DefaultTimeout = 5 * time.Minute

// Section is a top-level key of the config, and one kind of step. Make one with Define.
type Section struct {
	Name string
	// Doc is a sentence for the reference and the schema.
	Doc string
	// CalledElsewhere are the names that Compose and cloud-init have for it, so that an error can point here.
	CalledElsewhere []string
	// Timeout replaces DefaultTimeout.
	Timeout time.Duration

	// Single is a section of settings: one step whose id is Name, in place of named entries.
	Single bool
	// Values makes what each entry publishes available to templates, as .Name.entry.
	Values bool
	// Facts makes a step that no config declares, and that runs if a template uses .Name.fact.
	// It publishes a map[string]any with these keys.
	Facts []string
	// InstanceFacts are those of the Facts that differ between VMs of one image.
	InstanceFacts []string

	// Companion adds a second step for each entry, which the entry's own step needs. Its spec takes
	// a few of the entry's keys, so it waits only for what those name.
	Companion *Section
	// Implied, for a Single section that the config lacks, returns a step to run in its place, or nil.
	Implied func(*Graph) Step
	// Expand rewrites an entry before it is decoded, for a short form that tags cannot express.
	Expand func(*config.Node) *config.Node
	// Absent is called before the first pass of a config that lacks this Single section. It takes
	// back what an earlier config set in this process.
	Absent func()
	// Prune removes what earlier configs made and this one, whose entries are keep, does not name.
	// It is called even if the config lacks the section, and must be quick when there is nothing to do.
	Prune func(ctx context.Context, task *Task, keep []string) error
	// Leftovers returns, by name, steps that can end what Prune has yet to remove. They are made from the
	// records alone, and never converged.
	Leftovers func(task *Task, keep []string) (map[string]Step, error)
	// Clean takes down, before imaging, what any config has left running. It must be quick when there is nothing.
	Clean func(ctx context.Context, task *Task) error
	// ImageRecords are the kinds of its state records that hold no secret and no identity, and may stay in an image.
	ImageRecords []string

	spec   reflect.Type
	decode func(entry *config.Node, path, name string, scope config.Scope) (Common, Step, config.Decoded)
}

// Common holds the keys that every step takes.
type Common struct {
	After    []config.Literal `key:"after,single" doc:"Ids of steps to wait for, besides those that are inferred. It only orders: their changes restart nothing."`
	When     bool             `key:"when" default:"true" doc:"False skips the step."`
	Optional bool             `key:"optional" doc:"True lets the boot succeed although this step failed."`
	Timeout  time.Duration    `key:"timeout" doc:"How long the step may take, with all its waits and retries."`
}

// Define completes a section with its spec S, a struct that config.Decode can fill, and the function
// that makes a step of it. That function is called at each decode, so it must be cheap and do no I/O.
func Define[S any](section Section, build func(name string, spec S) Step) Section {
	section.spec = reflect.TypeFor[S]()
	section.decode = func(entry *config.Node, path, name string, scope config.Scope) (Common, Step, config.Decoded) {
		var all struct {
			Spec   S      `key:",inline"`
			Common Common `key:",inline"`
		}
		decoded := config.Decode(entry, path, &all, scope)
		return all.Common, build(name, all.Spec), decoded
	}
	return section
}

// Spec is the type of the section's entries, without the Common keys.
func (s Section) Spec() reflect.Type { return s.spec }

func (s Section) id(name string) string {
	if name == "" {
		return s.Name
	}
	return s.Name + "." + name
}
