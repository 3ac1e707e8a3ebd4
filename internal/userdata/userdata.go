// Package userdata renders the cloud-config that delivers bootagent and its config to a VM.
// packaging/terraform renders the same bytes.
package userdata

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"bootagent/internal/lazyregexp"
	"bootagent/packaging"
)

const (
	configDir = "/etc/bootagent"
	stubPath  = configDir + "/install.sh"
)

// Document is what a cloud-config delivers.
type Document struct {
	Layers []Layer
	// Binaries is empty for an image that has bootagent already.
	Binaries []Binary
	// Proxy is for the download of the binary.
	Proxy string
}

// Layer is one layer of the config: a Source that the VM reads at each start, or else the Content itself.
type Layer struct {
	Source, Content string
}

// Render returns the cloud-config. It has only keys that cloud-init knows, since any other is a warning.
func (d Document) Render() []byte {
	var out strings.Builder
	out.WriteString("#cloud-config\nwrite_files:\n")
	var sources string
	hasSource := false
	for i, layer := range d.Layers {
		if layer.Source != "" {
			sources, hasSource = sources+layer.Source+"\n", true
			continue
		}
		sources += layerPath(i) + "\n"
		writeFile(&out, layerPath(i), layer.Content)
	}
	if hasSource {
		writeFile(&out, configDir+"/sources", sources)
	}
	if len(d.Binaries) > 0 {
		writeFile(&out, stubPath, packaging.Stub)
	}
	// A list is run without a shell's expansions.
	out.WriteString("runcmd:\n-")
	for i, word := range d.command() {
		quoted, _ := json.Marshal(word) // A string always can be.
		fmt.Fprintf(&out, "%s- %s\n", strings.Repeat(" ", min(i+1, 2)), quoted)
	}
	return []byte(out.String())
}

func layerPath(index int) string {
	if index == 0 {
		return configDir + "/config.yaml"
	}
	return fmt.Sprintf("%s/config.d/%02d-user-data.yaml", configDir, index)
}

func (d Document) command() (words []string) {
	if len(d.Binaries) == 0 {
		return []string{"bootagent", "install"}
	}
	if d.Proxy != "" {
		words = []string{"env", "http_proxy=" + d.Proxy, "https_proxy=" + d.Proxy}
	}
	words = append(words, "sh", stubPath)
	for _, binary := range d.Binaries {
		words = append(words, binary.Arch+","+binary.SHA256+","+binary.URL)
	}
	return words
}

// blockText is what every YAML parser gives back from a block scalar byte for byte.
var blockText = lazyregexp.New(`^[!-~][\t\n -~]*$`)

func writeFile(out *strings.Builder, path, content string) {
	fmt.Fprintf(out, "- path: %s\n  permissions: \"0600\"\n", path)
	if !blockText().MatchString(content) {
		fmt.Fprintf(out, "  encoding: b64\n  content: %q\n", base64.StdEncoding.EncodeToString([]byte(content)))
		return
	}
	chomping := "-"
	if strings.HasSuffix(content, "\n") {
		chomping = "+"
	}
	fmt.Fprintf(out, "  content: |%s\n    %s\n", chomping, strings.ReplaceAll(strings.TrimSuffix(content, "\n"), "\n", "\n    "))
}
