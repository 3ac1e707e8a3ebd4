package userdata

import (
	"regexp"
	"strings"

	"bootagent/internal/config"
	"bootagent/internal/lazyregexp"
	"bootagent/internal/source"
)

var (
	credentialShapes = []struct {
		what    string
		pattern func() *regexp.Regexp
	}{
		{"a GitLab token", lazyregexp.New(`\b(gl(rtr?|pat|dt|ptt|cbt)-|GR1348941)[\w.-]{12,}`)},
		{"a GitHub token", lazyregexp.New(`\b(gh[pousr]_|github_pat_)\w{20,}`)},
		{"an AWS access key", lazyregexp.New(`\bA[KS]IA[A-Z0-9]{16}\b`)},
		{"a Google API key", lazyregexp.New(`\bAIza[\w-]{35}`)},
		{"a Slack token or webhook", lazyregexp.New(`\bxox[abprs]-[\w-]{10,}|hooks\.slack\.com/services/T\w+/\w+/\w+`)},
		{"a private key", lazyregexp.New(`-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----\s+[^{\s]`)},
		{"a password in a URL", lazyregexp.New(`://[^/\s:@]*:[^/\s@{$]+@`)},
		{"a signed URL", lazyregexp.New(`[?&](X-Amz-Signature|X-Goog-Signature|sig)=\w`)},
	}
	credentialName = lazyregexp.New(`(?i)(^|[_.-])(password|passwd|secret|token|(api|access|private|secret)[_-]?key|authorization)$`)
	assignment     = lazyregexp.New(`(?m)([\w.-]+)["']?[ \t]*[=:][ \t]*["']?([^\s"',]+)`)
)

// LooksSecret says what kind of credential a text seems to hold, or returns "".
func LooksSecret(text string) string {
	for _, shape := range credentialShapes {
		if shape.pattern().MatchString(text) {
			return shape.what
		}
	}
	return ""
}

// LiteralSecrets finds what looks like a credential typed into a layer. Like every fault, these quote no value.
func LiteralSecrets(name string, content []byte) (found config.Faults) {
	root, _ := config.Parse(name, content)
	var visit func(n *config.Node, path []string)
	visit = func(n *config.Node, path []string) {
		for _, item := range n.Items {
			visit(item, path)
		}
		for _, entry := range n.Entries {
			visit(entry.Value, append(path, entry.Key))
		}
		if what := literalIn(n.Text, path); what != "" {
			found.Addf(n.At, "%s looks like %s; user data is no secret store, so put it in one and name it under secrets", strings.Join(path, "."), what)
		}
	}
	if root != nil {
		visit(root, nil)
	}
	return found
}

func literalIn(text string, path []string) string {
	if what := LooksSecret(text); what != "" || len(path) == 0 {
		return what
	}
	key := path[len(path)-1]
	if path[0] == "secrets" {
		if len(path) == 3 && (key == "value" || key == "default") && isLiteral(text) {
			return "a literal secret"
		}
		return ""
	}
	if isCredential(key, text) {
		return "a literal secret"
	}
	// A list of NAME=value, or the text of a file.
	for _, pair := range assignment().FindAllStringSubmatch(text, -1) {
		if source.Ref(text).Scheme() == "" && isCredential(pair[1], pair[2]) {
			return "it sets a literal secret"
		}
	}
	return ""
}

// isCredential takes plain words under a key that ends in "secret" for the name of one in a store.
func isCredential(key, value string) bool {
	isName := strings.HasSuffix(strings.ToLower(key), "secret") && strings.Trim(value, "abcdefghijklmnopqrstuvwxyz-_/") == ""
	return credentialName().MatchString(key) && isLiteral(value) && !isName
}

// isLiteral passes over what is too short to be a credential, and over references to one.
func isLiteral(text string) bool {
	return len(text) >= 6 && !strings.Contains(text, "{{") && !strings.HasPrefix(text, "$") && !strings.HasPrefix(text, "/") &&
		source.Ref(text).Scheme() == ""
}
