package containers

// InPlaceOf says what to write for a key that Compose has and this section lacks.
func (*Spec) InPlaceOf(key string) string {
	switch key {
	case "build":
		return "images are not built on the VM: push it to a registry, and set image"
	case "depends_on":
		return "write after: [containers.NAME], which waits until that one is ready"
	case "env_file":
		return `list the variables under environment, where a value can be a secret, as in "{{ .secrets.NAME }}"`
	case "label_file":
		return "list the labels under labels"
	case "secrets", "configs":
		return "write each with a files entry, and mount it under volumes"
	case "deploy":
		return "set cpus, mem_limit, gpus and restart in the entry itself, and give each replica an entry"
	case "scale":
		return "give each replica an entry"
	case "links", "external_links":
		return "give both containers the same networks, on which they find each other by name"
	case "expose":
		return "remove it, since containers on one network reach all of each other's ports, or publish the port under ports"
	case "volumes_from":
		return "name the same volume or path under volumes in both entries"
	case "profiles":
		return "use when, which skips the entry if it is false"
	case "extends":
		return "share keys with a YAML anchor under a top-level x- key, and <<: *NAME"
	case "cpu_count", "cpu_period", "cpu_quota":
		return "use cpus"
	case "post_start":
		return "use a commands entry with after: [containers.NAME]"
	case "pre_stop":
		return "use lifecycle.on_stop, which runs before containers stop at the VM's end"
	}
	return ""
}
