package blockdev

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

func TestNVMeCommandHasTheKernelsLayout(t *testing.T) {
	var c nvmeCommand
	assert.Equal(t, []uintptr{4, 24, 36, 40, 72},
		[]uintptr{unsafe.Offsetof(c.namespace), unsafe.Offsetof(c.address), unsafe.Offsetof(c.length), unsafe.Offsetof(c.cdw10), unsafe.Sizeof(c)})
}
