package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var listedDevice = regexp.MustCompile(`^(cpu|cuda:(0|[1-9]\d{0,3}))$`)

// maxDevices is far beyond any one machine.
const maxDevices = 64

// DeviceNames returns the devices that training uses, as kernels.Expand takes them.
func (c Config) DeviceNames() []string {
	if len(c.Devices) > 0 {
		return slices.Clone(c.Devices)
	}
	return []string{c.Device}
}

// foldDevices settles the keys "device" and "devices". Either replaces the other, and --set outranks the file.
func (d *document) foldDevices(c *Config) {
	if d.has("device") {
		c.Devices = nil
	}
	value, ok := d.values["devices"]
	if !ok {
		return
	}
	delete(d.values, "devices")
	_, oneSet := d.sets["device"]
	text, listSet := d.sets["devices"]
	if oneSet && !listSet {
		return
	}
	if d.has("device") && oneSet == listSet {
		d.fail("devices", "device and devices are both set; keep one")
	}
	names, err := readDevices(value)
	if err != nil {
		d.fail("devices", "%v", err)
		return
	}
	switch c.Devices = names; {
	case names[0] == "all":
		d.values["device"] = "auto"
	case len(names) == 1:
		c.Devices = nil
		fallthrough
	default:
		d.values["device"] = names[0]
	}
	if d.lines["device"] = d.lines["devices"]; listSet {
		d.sets["device"] = text
	}
}

// readDevices also takes cuda:0,cuda:1, and what a shell leaves of ["cuda:0","cuda:1"].
func readDevices(value any) (names []string, _ error) {
	const want = `devices must be "all" or a list such as ["cuda:0", "cuda:1"] or ["cpu", "cpu"]`
	if text, ok := value.(string); ok {
		names = strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("[], ", r) })
	}
	list, _ := value.([]any)
	for _, item := range list {
		name, ok := item.(string)
		if !ok {
			return nil, fmt.Errorf("%s, but holds %s", want, describe(item))
		}
		names = append(names, name)
	}
	switch {
	case len(names) == 0:
		return nil, fmt.Errorf("%s, but names no device", want)
	case len(names) == 1:
		return names, nil
	case len(names) > maxDevices:
		return nil, fmt.Errorf("devices has %d entries; list at most %d", len(names), maxDevices)
	}
	for i, name := range names {
		switch {
		case !listedDevice.MatchString(name):
			return nil, fmt.Errorf("%s, but holds %.60q", want, name)
		case (name == "cpu") != (names[0] == "cpu"):
			return nil, fmt.Errorf("devices has both %s and %s, whose copies of the adapter would round apart; list only GPUs, or only the CPU", names[0], name)
		case name != "cpu" && slices.Contains(names[:i], name):
			return nil, fmt.Errorf("devices has %s twice; list each GPU once", name)
		}
	}
	return names, nil
}
