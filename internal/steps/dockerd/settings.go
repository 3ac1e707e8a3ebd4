package dockerd

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// action is what brings a change into force. A greater one includes the lesser.
type action int

const (
	nothing action = iota
	reload
	restart
)

// isReloadable names the keys that every supported daemon takes up on a reload.
func isReloadable(key string) bool {
	return isEmptiable(key) || slices.Contains([]string{
		"debug", "live-restore", "max-concurrent-downloads", "max-concurrent-uploads", "max-download-attempts",
		"shutdown-timeout", "runtimes", "default-runtime",
	}, key)
}

// isEmptiable names the reloadable lists. A reload overlooks a key that is gone, but not an empty list.
func isEmptiable(key string) bool {
	return key == "insecure-registries" || key == "registry-mirrors" || key == "labels"
}

// wanted returns the spec's settings, in the types that reading JSON gives.
func (s *Spec) wanted() (settings, error) {
	typed, _ := s.Daemon.Typed(func(keys []string) bool {
		// The daemon refuses a number in these, as in max-file: 3.
		return len(keys) > 0 && slices.Contains([]string{"log-opts", "default-network-opts", "labels", "group"}, keys[0])
	}).(settings)
	if typed = clone(typed); s.DataRoot != "" {
		typed["data-root"] = string(s.DataRoot)
	}
	encoded, err := json.Marshal(typed)
	if err != nil {
		return nil, err
	}
	return parse(encoded)
}

func parse(content []byte) (settings, error) {
	var file settings
	if content = bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff"))); len(content) > 0 {
		if err := json.Unmarshal(content, &file); err != nil {
			return nil, fmt.Errorf("%s is not a JSON object, so nothing can be merged into it (%w); correct or remove it", settingsPath, err)
		}
	}
	return clone(file), nil
}

// revision is daemon.json before and after.
type revision struct {
	previous, content []byte
	claims            []claim
	needs             action
}

func (r revision) changes() bool { return r.needs != nothing }

// revise takes the earlier claims out of the file and merges wanted in. A file that means the same
// afterwards keeps its bytes.
func revise(previous []byte, earlier []claim, wanted settings) (revision, error) {
	r := revision{previous: previous, content: previous}
	before, err := parse(previous)
	if err != nil {
		return r, err
	}
	after := clone(before)
	withdraw(after, earlier)
	r.claims = merge(after, wanted)

	for _, key := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
		if _, wasList := before[key].([]any); wasList && after[key] == nil && isEmptiable(key) {
			after[key] = []any{}
		}
		switch {
		case reflect.DeepEqual(before[key], after[key]):
		case isReloadable(key) && after[key] != nil:
			r.needs = max(r.needs, reload)
		default:
			r.needs = restart
		}
	}
	if r.changes() {
		r.content, err = json.MarshalIndent(after, "", "  ")
		r.content = append(r.content, '\n')
	}
	return r, err
}
