package pin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/state"
)

// measurement is a download's digests, in hex, by architecture.
type measurement struct {
	digests   map[string]string
	isPerArch bool
	err       error
}

// value is what to write over written: one digest where that says all, and otherwise a map.
func (m *measurement) value(written *config.Node) *config.Node {
	byArch := &config.Node{Kind: config.Map}
	for _, arch := range slices.Sorted(maps.Keys(m.digests)) {
		byArch.Entries = append(byArch.Entries, config.Entry{Key: arch, Value: &config.Node{Kind: config.Scalar, Text: m.digests[arch]}})
	}
	if m.isPerArch || written != nil && len(written.Entries) > 0 {
		return byArch
	}
	return byArch.Entries[0].Value
}

func algorithmOf(entry *config.Node) digest.Algorithm {
	if slices.Contains(keysOf(entry), string(digest.SHA512)) {
		return digest.SHA512
	}
	return digest.SHA256
}

func keysOf(n *config.Node) (keys []string) {
	for _, entry := range n.Entries {
		keys = append(keys, entry.Key)
	}
	return keys
}

// measure runs, for each architecture, a config that has only the values and the downloads' addresses.
// So it needs nothing else that the real one does, and is not stopped by the digests that it lacks.
func (p Pinner) measure(ctx context.Context, root *config.Node, entries []config.Entry) (map[string]*measurement, error) {
	scratch, err := os.MkdirTemp("", "bootagent-pin-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	h := &hasher{fetcher: p.Fetcher, scratch: scratch}
	// A dry run, so that no secret is consumed.
	env := bootstrap.Env{Log: slog.New(slog.DiscardHandler), Redactor: p.Redactor, State: state.Open(scratch), Run: state.Open(scratch), DryRun: true}
	if env.Hasher, err = env.State.Hasher(false); err != nil {
		return nil, err
	}

	found, addresses := map[string]*measurement{}, &config.Node{Kind: config.Map}
	for _, entry := range entries {
		found[entry.Key] = &measurement{digests: map[string]string{}}
		keys := []string{"url", "headers", "timeout"}
		// Any other condition is about a VM, and cannot be settled here.
		if when := entry.Value.Get("when"); when != nil && (strings.Contains(when.Text, ".host.arch") || strings.Contains(when.Text, ".host.machine")) {
			keys = append(keys, "when")
		}
		addresses.Entries = append(addresses.Entries, config.Entry{Key: entry.Key, At: entry.At, Value: entry.Value.Pick(keys...)})
	}
	for _, arch := range p.Archs {
		sections := p.sectionsFor(arch)
		keys := []string{"version"}
		for _, section := range sections {
			keys = append(keys, section.Name)
		}
		graph, faults := bootstrap.Load(config.Merge(root.Pick(keys...), addresses.Under(sectionName)), append(sections, h.section()))
		if err := faults.Err(); err != nil {
			return nil, err
		}
		if err := p.run(ctx, env, graph, arch, found, root.Get(sectionName)); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (p Pinner) run(ctx context.Context, env bootstrap.Env, graph *bootstrap.Graph, arch string, found map[string]*measurement, entries *config.Node) error {
	var ids []string
	for _, outline := range graph.Outlines() {
		if name, isDownload := strings.CutPrefix(outline.ID, sectionName+"."); isDownload {
			if found[name].noteUses(outline.Uses); found[name].err == nil {
				ids = append(ids, outline.ID)
			}
		}
	}
	if len(ids) == 0 {
		return nil
	}
	engine := bootstrap.NewEngine(graph, env)
	if err := engine.Converge(ctx, bootstrap.Pass{Only: ids}); ctx.Err() != nil {
		return err
	}
	steps := map[string]bootstrap.StepReport{}
	for _, step := range engine.Report().Steps {
		steps[step.ID] = step
	}
	for _, id := range ids {
		name := strings.TrimPrefix(id, sectionName+".")
		switch m, step := found[name], steps[id]; {
		case step.State == bootstrap.OK:
			m.digests[arch] = graph.Peek(id).(*hashStep).digests[algorithmOf(entries.Get(name))]
		case step.State == bootstrap.Blocked:
			m.err = fmt.Errorf("%s: %s\nGive that value in a further layer", step.Error, cmp.Or(steps[step.BlockedBy].Error, "its when is false"))
		case step.State == bootstrap.Failed && m.isPerArch && len(p.Archs) > 1:
			m.err = fmt.Errorf("for %s: %s\nIf there is no such build, name the others with --arch", arch, step.Error)
		case step.State == bootstrap.Failed:
			m.err = errors.New(step.Error)
		}
	}
	return nil
}

func (m *measurement) noteUses(uses []config.Ref) {
	for _, use := range uses {
		switch {
		case use.Space != hostName:
		case use.Name == "arch" || use.Name == "machine":
			m.isPerArch = true
		default:
			m.err = fmt.Errorf("its address depends on .%s, and a digest can differ only by architecture; use checksums", use)
		}
	}
}
