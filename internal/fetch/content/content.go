// Package content tells from a file's first bytes whether it is a web page or a program, and for
// which machine.
package content

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"strings"

	"bootagent/internal/lazyregexp"
)

// Head is the start of a file.
type Head []byte

// HeadOf reads the start of a file. One that cannot be read looks empty.
func HeadOf(file io.ReaderAt) Head {
	head := make(Head, 1024)
	n, _ := file.ReadAt(head, 0)
	return head[:n]
}

var htmlStart = lazyregexp.New(`(?is)^\x{feff}?\s*(?:<\?xml.*?>\s*|<!--.*?-->\s*)*` +
	`<(?:!doctype\s+html|html|head|body|title|meta|script|style|h1|div|p|a|br|center|table)[\s>/]`)

// IsHTML reports whether the file is a web page.
func (h Head) IsHTML() bool { return htmlStart().Match(h) }

// IsScript reports whether the file names an interpreter.
func (h Head) IsScript() bool { return bytes.HasPrefix(h, []byte("#!")) }

// Platform returns what a binary was built for: an architecture in Go's spelling, or "macOS".
// It is empty for any other file.
func (h Head) Platform() string {
	const machineAt = 18
	if bytes.HasPrefix(h, []byte("\xcf\xfa\xed\xfe")) {
		return "macOS"
	}
	if len(h) < machineAt+2 || !bytes.HasPrefix(h, []byte(elf.ELFMAG)) {
		return ""
	}
	var order binary.ByteOrder = binary.LittleEndian
	if elf.Data(h[elf.EI_DATA]) == elf.ELFDATA2MSB {
		order = binary.BigEndian
	}
	switch machine := elf.Machine(order.Uint16(h[machineAt:])); machine {
	case elf.EM_X86_64:
		return "amd64"
	case elf.EM_AARCH64:
		return "arm64"
	default:
		return strings.ToLower(strings.TrimPrefix(machine.String(), "EM_"))
	}
}
