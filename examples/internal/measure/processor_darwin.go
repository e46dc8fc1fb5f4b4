package measure

import "syscall"

func processor() string {
	name, _ := syscall.Sysctl("machdep.cpu.brand_string") // the name is optional
	return name
}
