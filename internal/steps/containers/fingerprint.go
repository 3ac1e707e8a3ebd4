package containers

import (
	"fmt"
	"reflect"
	"slices"

	"bootagent/internal/host/docker"
)

// describe lists all that a definition sets, as path=value. Fields at their zero value are left out,
// so that a later Docker library with more fields gives the same list, and replaces no container.
func describe(definition docker.Definition) []string {
	var lines []string
	var walk func(path string, v reflect.Value)
	walk = func(path string, v reflect.Value) {
		switch v.Kind() {
		case reflect.Pointer:
			walk(path, v.Elem())
		case reflect.Struct:
			if v.NumField() == 0 {
				lines = append(lines, path+"={}") // A member of a set.
			}
			for field, value := range v.Fields() {
				if !value.IsZero() {
					walk(path+"."+field.Name, value)
				}
			}
		case reflect.Map:
			for key, value := range v.Seq2() {
				walk(fmt.Sprintf("%s[%q]", path, key), value)
			}
		case reflect.Slice:
			if v.Len() == 0 {
				lines = append(lines, path+"=[]")
			}
			for i := range v.Len() {
				walk(fmt.Sprintf("%s[%d]", path, i), v.Index(i))
			}
		default:
			lines = append(lines, fmt.Sprintf("%s=%#v", path, v))
		}
	}
	walk("", reflect.ValueOf(definition))
	slices.Sort(lines)
	return lines
}
