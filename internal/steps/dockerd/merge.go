package dockerd

import (
	"maps"
	"reflect"
	"slices"
)

// settings is the content of daemon.json, or of a map in it.
type settings = map[string]any

// claim is a value that the agent put into daemon.json, with what it needs to take it out again.
type claim struct {
	Keys []string `json:"keys"`
	Set  any      `json:"set"`
	// Found is what stood there before, if anything did.
	Found any `json:"found,omitempty"`
}

// merge adds wanted to file: maps by key, lists as a union, and anything else in place of what is there.
func merge(file, wanted settings) (claims []claim) {
	if driver, named := wanted["log-driver"]; named && file["log-opts"] != nil && driver != logDriver(file) {
		// One driver's options stop another from starting.
		options, _ := wanted["log-opts"].(settings)
		claims = append(claims, claim{Keys: []string{"log-opts"}, Set: clone(options), Found: file["log-opts"]})
		file["log-opts"] = clone(options)
		wanted = maps.Clone(wanted)
		delete(wanted, "log-opts")
	}
	return append(claims, mergeAt(nil, file, wanted)...)
}

func logDriver(file settings) any {
	if driver, named := file["log-driver"]; named {
		return driver
	}
	return "json-file"
}

func mergeAt(parents []string, file, wanted settings) (claims []claim) {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		keys, found := append(slices.Clip(parents), key), file[key]
		foundMap, isMap := found.(settings)
		switch value := wanted[key].(type) {
		case settings:
			if !isMap {
				// Claims are withdrawn last first, so this one meets the map empty again.
				foundMap = settings{}
				file[key], claims = foundMap, append(claims, claim{Keys: keys, Set: settings{}, Found: found})
			}
			claims = append(claims, mergeAt(keys, foundMap, value)...)
			continue
		case []any:
			foundList, _ := found.([]any)
			file[key] = append(append([]any{}, foundList...), without(value, foundList)...)
		default:
			file[key] = value
		}
		claims = append(claims, claim{Keys: keys, Set: wanted[key], Found: found})
	}
	return claims
}

// withdraw undoes a merge, and leaves whatever someone else has changed since.
func withdraw(file settings, claims []claim) {
	for _, c := range slices.Backward(claims) {
		parent, key := file, c.Keys[len(c.Keys)-1]
		for _, above := range c.Keys[:len(c.Keys)-1] {
			parent, _ = parent[above].(settings)
		}
		set, setList := c.Set.([]any)
		if now, isList := parent[key].([]any); isList && setList {
			found, _ := c.Found.([]any)
			rest := without(now, without(set, found))
			if parent[key] = rest; len(rest)+len(found) > 0 {
				continue
			}
		} else if !reflect.DeepEqual(parent[key], c.Set) {
			continue
		}
		if delete(parent, key); c.Found != nil {
			parent[key] = c.Found
		}
	}
}

func without(list, unwanted []any) []any {
	return slices.DeleteFunc(append([]any{}, list...), func(item any) bool {
		return slices.ContainsFunc(unwanted, func(other any) bool { return reflect.DeepEqual(item, other) })
	})
}

// clone copies the maps, which are all that merge and withdraw alter.
func clone(original settings) settings {
	copied := settings{}
	for key, value := range original {
		if inner, isMap := value.(settings); isMap {
			value = clone(inner)
		}
		copied[key] = value
	}
	return copied
}
