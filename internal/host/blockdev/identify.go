package blockdev

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"strings"
)

const identifySize = 4096

// ebsAttachment reads the attachment's name from the reply to NVMe's Identify Controller.
func ebsAttachment(data []byte) string {
	const amazon, nameAt, nameSize = 0x1d0f, 3072, 32
	if len(data) != identifySize || binary.LittleEndian.Uint16(data) != amazon {
		return ""
	}
	return strings.TrimPrefix(unpad(data[nameAt:nameAt+nameSize]), "/dev/")
}

// googleName reads the device name from the reply to NVMe's Identify Namespace.
func googleName(data []byte) string {
	const jsonAt = 384
	var vendor struct {
		DeviceName string `json:"device_name"`
	}
	if len(data) != identifySize || json.NewDecoder(bytes.NewReader(data[jsonAt:])).Decode(&vendor) != nil {
		return ""
	}
	return vendor.DeviceName
}

// scsiSerial reads the Unit Serial Number page.
func scsiSerial(page []byte) string {
	const code, headerSize = 0x80, 4
	if len(page) < headerSize || page[1] != code {
		return ""
	}
	end := headerSize + int(binary.BigEndian.Uint16(page[2:]))
	if end > len(page) {
		return "" // The start of a name could be another disk's whole name.
	}
	return unpad(page[headerSize:end])
}

func unpad(field []byte) string { return string(bytes.Trim(field, " \x00")) }
